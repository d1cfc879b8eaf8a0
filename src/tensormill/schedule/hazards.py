"""What the analysis of loads and stores cannot see: effects, escaping addresses and aliases."""

from __future__ import annotations

from collections.abc import Set

from tensormill import tir
from tensormill.ir import Node, walk
from tensormill.tir import Block, Buffer, BufferLoad, BufferStore, Call, For, PrimFunc, Var, builtin
from tensormill.tir.stmt import Allocate, DeclBuffer, LetStmt, While

# A check, a prefetch or a pure function may be repeated or moved without changing any result.
_HARMLESS = (
    builtin.CHECKED, builtin.PREFETCH, builtin.CALL_PURE_EXTERN, builtin.CALL_LLVM_PURE_INTRIN
)  # fmt: skip
_FOREIGN = (
    builtin.CALL_EXTERN, builtin.CALL_PURE_EXTERN, builtin.CALL_LLVM_INTRIN, *builtin.ON_FRAGMENTS
)  # fmt: skip
_POINTERS = (builtin.ACCESS_PTR, builtin.ADDRESS_OF)
_TILED = "tensor cores take its tiles"


def has_effect(call: Call) -> bool:
    return bool(call.op.get_attr("effect")) and call.op not in _HARMLESS


def opaque_call(root: Node, known: Set[Call] = frozenset()) -> Call | None:
    """A call under `root` that has an effect, or that may read memory through an address."""
    for call in walk(root, Call):
        if call not in known and (has_effect(call) or _addresses(call)):
            return call
    return None


def micro_kernel_calls(root: Node) -> set[Call]:
    """The calls that are given only views of their block, and are taken to touch nothing else."""
    found = set()
    for block in (each for each in walk(root, Block) if each.match_buffers):
        views = {view.buffer.data for view in block.match_buffers}
        for call in (each for each in walk(block.body, Call) if each.op in _FOREIGN):
            parts = [part for part in walk(call, Call) if part.op in _FOREIGN + _POINTERS]
            given = {address for part in parts for address in _addresses(part)}
            if given and given <= views:
                found.update(parts)
    return found


def _addresses(user: Call | LetStmt) -> list[Var]:
    """The addresses that a call or a binding is given."""
    found = []
    for value in user.args if isinstance(user, Call) else (user.value,):
        if isinstance(value, Var) and value.dtype == "handle":
            found.append(value)
        elif isinstance(value, BufferLoad) and isinstance(user, Call) and user.dtype == "handle":
            found.append(value.buffer.data)
    return found


class Hazards:
    """The buffers of one function whose loads and stores do not tell the whole story."""

    def __init__(self, func: PrimFunc) -> None:
        self.reasons: dict[Var, str] = {}  # by the address of the buffer
        self._sources: dict[Var, Var] = {}
        self._owned = {buffer.data for buffer in func.buffers}
        self._buffers = {buffer.data: buffer for buffer in func.buffers}
        self._returns = False
        kinds = (Buffer, BufferLoad, BufferStore, Call, LetStmt, For, While, Block, Allocate)
        for current in walk(func.body, kinds):
            self._note(current)

    def _note(self, current: Node) -> None:
        match current:
            case Buffer():
                if self._buffers.setdefault(current.data, current) is not current:
                    self.reasons[current.data] = "another buffer shares its memory"
            case BufferLoad() | BufferStore():
                if current.indices and current.indices[-1].dtype.lanes > 1:
                    self.reasons[current.buffer.data] = "it is indexed by vectors"
            case Call() | LetStmt():
                for address in _addresses(current):
                    self.reasons[address] = "its address is handed to other code"
                self._returns |= isinstance(current, Call) and current.op.name == "tir.ret"
            case For() | While() if isinstance(current, While) or has_step(current):
                for store in walk(current, BufferStore):
                    self.reasons[store.buffer.data] = "a while loop or a loop with a step writes it"
            case Block():
                self._owned.update(buffer.data for buffer in current.alloc_buffers)
                for view in current.match_buffers:
                    self._sources[view.buffer.data] = view.source.buffer.data
                    self.reasons[view.buffer.data] = "it is a view of another buffer"
                    if _is_for_tensor_cores(current):
                        self.reasons.setdefault(view.source.buffer.data, _TILED)
                    else:
                        self.reasons[view.source.buffer.data] = "another buffer is a view of it"
            case Allocate():
                self._owned.add(current.buffer_var)

    def reason(self, buffer: Buffer) -> str | None:
        """Why the accesses to `buffer` cannot be moved or redirected, if they cannot."""
        if self._returns:
            return "the function may return before it is written"
        if buffer.data not in self.reasons and buffer.data not in self._owned:
            return "it is a view of other memory"
        return self.reasons.get(buffer.data)

    def is_pinned(self, buffer: Buffer) -> bool:
        """Whether lowering must leave it where it is. It sees through tensor cores."""
        return self.reason(buffer) not in (None, _TILED)

    def may_overlap(self, a: Buffer, b: Buffer) -> bool:
        """Whether two different buffers may share elements. Arguments are taken not to."""
        first, second = self._storage(a.data), self._storage(b.data)
        return first is second or first not in self._owned or second not in self._owned

    def _storage(self, address: Var) -> Var:
        while address in self._sources:
            address = self._sources[address]
        return address


def _is_for_tensor_cores(block: Block) -> bool:
    call = block.body.value if isinstance(block.body, tir.Evaluate) else None
    return isinstance(call, Call) and call.op in builtin.ON_FRAGMENTS


def has_step(loop: For) -> bool:
    return loop.step is not None and not tir.op.is_const(loop.step, 1)


def views_declared_in(root: Node) -> set[Buffer]:
    """The views whose place in memory may differ each time that `root` runs."""
    matched = {view.buffer for block in walk(root, Block) for view in block.match_buffers}
    return matched | {stmt.buffer for stmt in walk(root, DeclBuffer)}


def storage_allocated_in(root: Node) -> set[Var]:
    by_blocks = {buffer.data for block in walk(root, Block) for buffer in block.alloc_buffers}
    return by_blocks | {stmt.buffer_var for stmt in walk(root, Allocate)}
