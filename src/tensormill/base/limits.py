"""How large and how deep an input may be. docs/limits.md has the same table."""

from __future__ import annotations

from dataclasses import dataclass

from tensormill.base.errors import UnsupportedError


@dataclass(frozen=True)
class Limit:
    what: str
    most: int

    def require(self, count: int, at: object = None, hint: str | None = None) -> None:
        if count > self.most:
            message = f"too large: the limit on {self.what} is {self.most:,}, and this has"
            shown = f"{count:,}" if self.most + 1 < count < 10**30 else "more"
            raise UnsupportedError(f"{message} {shown}", at=at, hint=hint)


# Past these, the input is refused.
NODES = Limit("the nodes of a graph, with its functions inlined", 250_000)
SCOPES = Limit("the nesting of subgraphs and inlined functions", 100)
TUPLES = Limit("the nesting of tuples", 100)
JSON = Limit("the nesting of JSON, in a stored file or a target", 200)
RANK = Limit("the rank of a tensor", 32)
ELEMENTS = Limit("the elements of a tensor", 2**48)  # no count of bytes overflows below this
SPARSE_ELEMENTS = Limit("the elements of a sparse constant, made dense", 2**28)
STATEMENTS = Limit("the nesting of statements, bindings and buffers", 2500)
LOOPS = Limit("the nesting of loops", 128)  # LLVM's time grows with the cube of it
EXPRESSIONS = Limit("the nesting of an expression", 2500)
PRINTED = Limit("the nodes of an expression that is printed", 100_000)
LANES = Limit("the lanes of a vector", 2048)  # LLVM takes quadratic time, and aborts at 65,536

# Past these, the same result is reached in a way that is quicker to compile.
UNROLLED = Limit("the statements of an unrolled loop", 1024)  # LLVM's time is quadratic in them
FOLDED = Limit("the elements of a folded constant that is larger than its sources", 2**16)
SIZE_FORMULA = Limit("the nodes of a formula for a size", 200)
SIZE_VARIABLES = Limit("the open dimensions in a formula for a size", 16)
