"""Writing a model out, in the form that the name asks for."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.base.files import PathLike, as_path, writing
from tensormill.base.host import architecture
from tensormill.base.surface import internal
from tensormill.base.temporary import temporary_folder
from tensormill.deploy import c_api, firmware, library, plain_c, static, web
from tensormill.deploy.interface import Interface, Port, choose_prefix
from tensormill.driver.static_model import StaticModel
from tensormill.runtime.model import Model
from tensormill.target.cpus import FAMILIES

_SUFFIXES = (*library.SUFFIXES, web.SUFFIX)


@internal("__init__")
@dataclass(frozen=True)
class Exported:
    files: tuple[Path, ...]
    prefix: str
    ram: int | None = None  # in bytes, of a model with a static arena
    flash: int | None = None
    notes: tuple[str, ...] = ()  # what those count

    def __str__(self) -> str:
        sizes = (f"{path} ({path.stat().st_size:,} bytes)" for path in self.files)
        wrote = f"wrote {' and '.join(sizes)}, with the prefix {self.prefix}"
        return "\n  ".join([wrote, *self.notes])


def require_library_name(path: PathLike) -> None:
    if Path(path).suffix not in _SUFFIXES:
        raise InvalidValueError(
            f"cannot write {path}: the name of a library ends in {', '.join(_SUFFIXES)}",
            hint="that of a compiled model for Python ends in .mill, and a folder of plain C needs "
            "a model that is compiled for the target c",
        )


def export(
    model: Model, path: PathLike, prefix: str | None = None, cc: str | None = None
) -> Exported:
    """See `Model.export_library`."""
    path = as_path(path)
    if isinstance(model, StaticModel) and model.target.kind.name != "c":
        return _export_firmware(model, path, prefix, cc)
    if isinstance(model, StaticModel) and (path.suffix not in _SUFFIXES or path.is_dir()):
        return _export_plain_c(model, path, prefix, cc)
    require_library_name(path)
    triple, is_for_web = model.code.triple, path.suffix == web.SUFFIX
    if is_for_web != (architecture(triple) == "wasm32"):
        raise InvalidValueError(
            f"the model is compiled for {triple}, which has no {path.suffix} files",
            hint=f'compile it for "{web.TARGET}"' if is_for_web else "its module ends in .wasm",
        )
    if FAMILIES[architecture(triple)].pointer_bits == 32 and model.constants.nbytes >= 2**31:
        raise UnsupportedError(
            f"the weights take {model.constants.nbytes:,} bytes, and {triple} allows under 2 GiB",
            hint="quantize the model, or choose a 64-bit target",
        )
    interface = Interface.of(model, choose_prefix(path, prefix))
    beside = path.with_suffix(".mjs" if is_for_web else ".h")
    # Neither file takes its place until both are complete.
    with writing(path) as file, writing(beside) as header, temporary_folder() as folder:
        if is_for_web:
            header.write(web.loader(interface, path.name).encode())
            built = web.build(model, interface, folder, cc)
        else:
            header.write(c_api.header(interface, triple).encode())
            built = library.build(model, interface, path.name, folder, cc)
        with built.open("rb") as content:
            shutil.copyfileobj(content, file)
        file.flush()
        os.fchmod(file.fileno(), built.stat().st_mode)
    return Exported((path, beside), interface.prefix)


def _static_interface(model: StaticModel, path: Path, prefix: str | None) -> Interface:
    inputs, outputs = (tuple(map(Port, specs)) for specs in (model.inputs, model.outputs))
    return Interface(choose_prefix(path, prefix), inputs, outputs)


def _export_plain_c(model: StaticModel, path: Path, prefix: str | None, cc: str | None) -> Exported:
    if cc:
        raise InvalidValueError("plain C is written without a compiler, so cc cannot apply")
    if path.suffix in (".c", ".h", ".mill") and not path.is_dir():
        raise InvalidValueError(
            f"cannot write {path}: plain C is several files", hint="name a folder"
        )
    interface, program = _static_interface(model, path, prefix), model.program()
    weights = sum(array.nbytes for array in program.weights.values())
    notes = (
        f"RAM   {program.arena_size:,} bytes: the arena. The context and the stack come on top",
        f"flash {weights:,} bytes: the weights. The code comes on top",
    )
    files = plain_c.write_folder(path, interface, program)
    return Exported(tuple(files), interface.prefix, program.arena_size, weights, notes)


def _export_firmware(
    model: StaticModel, path: Path, prefix: str | None, cc: str | None
) -> Exported:
    if path.suffix not in firmware.SUFFIXES:
        raise InvalidValueError(
            f"cannot write {path}: a library for {model.target.triple} ends in .o or .a",
            hint="for a folder of plain C, use the target c",
        )
    interface, program = _static_interface(model, path, prefix), model.program()
    beside = path.with_suffix(".h")
    with writing(path) as file, writing(beside) as header, temporary_folder() as folder:
        header.write(static.header(interface, program, model.target.triple).encode())
        built = Path(folder, "library").with_suffix(path.suffix)
        flash, ram, needs = firmware.build(program, interface, model.target, built, cc)
        file.write(built.read_bytes())
        file.flush()
    weights = sum(array.nbytes for array in program.weights.values())
    notes = (
        f"RAM   {ram:,} bytes: the arena ({program.arena_size:,}) and the context, but no stack",
        f"flash {flash:,} bytes: the weights ({weights:,}), the code and its messages",
        *([f"it calls {', '.join(needs)}, which come on top"] if needs else []),
    )
    return Exported((path, beside), interface.prefix, ram, flash, notes)
