"""Makes `import tvm` load tensormill. Nothing else in the package ever claims that name.

Import this module first, or run a program with `python -m tensormill.as_tvm program.py`.
"""

from __future__ import annotations

import runpy
import sys
from pathlib import Path

import tensormill
from tensormill.base.aliases import AliasFinder
from tensormill.base.errors import TVMError


def _real_module(name: str) -> str | None:
    return "tensormill" + name.removeprefix("tvm") if f"{name}.".startswith("tvm.") else None


def _main(arguments: list[str]) -> None:
    usage = "usage: python -m tensormill.as_tvm (PROGRAM.py | -m MODULE) [ARGUMENTS]"
    match arguments:
        case ["-m", module, *rest]:
            sys.argv = [module, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [] | ["-m"]:
            sys.exit(usage)
        case ["-h" | "--help", *_]:
            print(usage)
        case [program, *_]:
            if not Path(program).exists():
                sys.exit(f"error: cannot read {program}: no such file")
            sys.argv, sys.path[0] = arguments, str(Path(program).resolve().parent)
            runpy.run_path(program, run_name="__main__")


if sys.modules.setdefault("tvm", tensormill) is not tensormill:
    raise TVMError("another tvm has been imported", hint="import tensormill.as_tvm before it")
sys.meta_path.insert(0, AliasFinder(_real_module))

if __name__ == "__main__":
    _main(sys.argv[1:])
