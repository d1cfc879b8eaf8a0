"""From C to machine code, by the system's compiler."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tensormill.base import toolchain
from tensormill.base.errors import UnsupportedError
from tensormill.base.host import architecture, host_cpu
from tensormill.base.temporary import temporary_folder
from tensormill.target import Target
from tensormill.target.cpus import X86_64_V4

# Buffers of different dtypes share memory, and a product is fused with a sum only by `fma`. The
# rest keeps the object free of calls into the compiler's own libraries.
_FLAGS = (
    "-std=c11", "-fPIC", "-w", "-g0", "-fno-strict-aliasing", "-ffp-contract=off", "-fwrapv",
    "-fno-math-errno", "-fno-stack-protector", "-fno-sanitize=all",
)  # fmt: skip


def object_code(
    text: str, target: Target, optimize: bool = True, flags: Sequence[str] = ()
) -> bytes:
    return _compile(text, target, ["-c", *flags], optimize)


def assembly(text: str, target: Target, flags: Sequence[str] = ()) -> str:
    return _compile(text, target, ["-S", *flags], True).decode()


def standalone(text: str, target: Target, description: bytes) -> str:
    """The module, with the description that makes it a library."""
    rows = (description[start : start + 32] for start in range(0, len(description), 32))
    lines = "\n".join('  "\\x' + row.hex(" ").replace(" ", "\\x") + '"' for row in rows)
    return f"{text}\n__attribute__((weak, used)) const char tensormill_library[] =\n{lines};\n"


def _compile(text: str, target: Target, flags: Sequence[str], optimize: bool) -> bytes:
    if target.architecture != architecture(host_cpu().triple):
        raise UnsupportedError(
            f"the system's C compiler does not make code for {target.triple}",
            hint='save the module as a .c file for a cross compiler, or use the target "llvm"',
        )
    command = toolchain.compiler(f'C code for the target "{target.kind}"')
    features = [f"-m{name}" for name in target.features if name in X86_64_V4]
    if target.architecture == "x86_64":
        features.insert(0, "-march=x86_64" if "ziglang" in command else "-march=x86-64")
    with temporary_folder() as folder:
        source, output = Path(folder, "module.c"), Path(folder, "output")
        source.write_text(text, "utf-8")
        level = f"-O{target.opt_level if optimize else 0}"
        toolchain.run([*command, level, *_FLAGS, *features, *flags, "-o", output, source])
        return output.read_bytes()
