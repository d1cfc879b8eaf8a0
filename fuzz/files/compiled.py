"""`.mill` files and exported libraries. No case runs, or links, code that was changed."""

import json
import struct
import tempfile
import zlib
from functools import cache, cached_property
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

import tensormill as tm
from fuzz.files.edits import edit_bytes, edit_json
from fuzz.files.format import Format
from fuzz.files.onnx_models import small_network
from fuzz.files.scripts import SCRIPTS
from fuzz.fuzzer import Wrong
from tensormill import relax
from tensormill.classic import relay
from tensormill.runtime import library_file, load_module, mill_file
from tensormill.script import from_source

_FEEDS = {"x": np.arange(6, dtype="float32").reshape(2, 3)}


def _written(write: Any, name: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, name))
        return Path(folder, name).read_bytes()


def _as_file(content: bytes, path: Path) -> Path:
    path.unlink(missing_ok=True)  # an earlier model may have it mapped
    path.write_bytes(content)
    return path


@cache
def _models() -> list[tuple[tm.Model, bytes]]:
    """For this machine, and for a GPU. The first loads the support code that serves all."""
    models = [tm.compile_model(small_network(), target) for target in ("llvm", "cuda")]
    models[0].run(_FEEDS)
    return [(model, _written(model.save, "model.mill")) for model in models]


@cache
def _libraries() -> list[bytes]:
    """Of a module with a graph and a kernel, and of `relay.build`."""
    _models()
    x = relay.var("x", shape=(2, 3))
    graph = relay.Function((x,), x + relay.const(_FEEDS["x"]))
    module = from_source(next(text for text in SCRIPTS if "ir_module" in text))
    built = tm.compile(module, "llvm"), relay.build(graph, "llvm")
    return [_written(each.export_library, "library.so") for each in built]


def _use_library(content: bytes, original: int, folder: Path) -> None:
    module = load_module(_as_file(content, folder / "library.so"))
    repr(module), module.stats(), module["main"]
    relax.VirtualMachine(module, tm.cpu())
    if original:
        executor = module["default"](tm.cpu())
        executor["get_input_info"](), executor["get_output_info"]()


class MillFiles(Format):
    """Damage that the checksums must catch, unless it is harmless."""

    @property
    def originals(self) -> list[bytes]:
        return [_models()[0][1]]

    def edited(self, content: bytes, random: Random) -> bytes:
        return edit_bytes(content, random)

    def use(self, content: bytes, original: int, folder: Path) -> None:
        path, (sound, _) = _as_file(content, folder / "model.mill"), _models()[0]
        parts = [sound.constants.tobytes(), sound.code.support, *sound.code.objects]
        if [section.tobytes() for section in mill_file.read(path)[1]] != parts:
            raise Wrong("damaged code or weights passed their checksum")
        if not np.array_equal(tm.load_model(path).run(_FEEDS)["y"], sound.run(_FEEDS)["y"]):
            raise Wrong("a damaged model gives another result")


class Manifests(Format):
    """The manifest of a `.mill` file, with its checksum mended."""

    _HEADER = struct.Struct("<12sIQ")
    # With a lie in these a call would misuse the code, and so they are as trusted as it is.
    _CONVENTION = ("entries", "graphs", "device", "sections")

    @cached_property
    def originals(self) -> list[bytes]:
        start = self._HEADER.size
        return [file[start:][: self._HEADER.unpack_from(file)[2]] for _, file in _models()]

    def edited(self, content: bytes, random: Random) -> bytes:
        return edit_json(content, random)

    def use(self, content: bytes, original: int, folder: Path) -> None:
        file, sound = _models()[original][1], self.originals[original]
        head = self._HEADER.pack(file[:12], zlib.crc32(content), len(content)) + content
        end = self._HEADER.size + len(sound)
        sections = file[end + -end % 64 :]
        path = _as_file(head + bytes(-len(head) % 64) + sections, folder / "model.mill")
        if original:  # there may be no GPU
            model = tm.runtime.model.read_model(path, 1)
            repr(model), model.get_source()
            return
        model = tm.load_model(path)
        repr(model)
        ours, theirs = json.loads(content), json.loads(sound)
        if all(ours[key] == theirs[key] for key in self._CONVENTION):
            model.run({spec.name: _FEEDS["x"] for spec in model.inputs})


class Libraries(Format):
    most_edits = 1  # two could blank the checksum of the code, and then change the code

    @property
    def originals(self) -> list[bytes]:
        return _libraries()

    def edited(self, content: bytes, random: Random) -> bytes:
        start = random.choice((0, content.find(library_file.MAGIC)))
        return content[:start] + edit_bytes(content[start:], random)

    def use(self, content: bytes, original: int, folder: Path) -> None:
        _use_library(content, original, folder)


class Descriptions(Format):
    """The manifest of a library, in a new description that follows the whole of the old file."""

    _HEADER = struct.Struct("<16sIIIQ")

    @cached_property
    def originals(self) -> list[bytes]:
        return [json.dumps(library_file.read(file, "")[0]).encode() for file in _libraries()]

    def edited(self, content: bytes, random: Random) -> bytes:
        return edit_json(content, random)

    def use(self, content: bytes, original: int, folder: Path) -> None:
        file, magic = _libraries()[original], library_file.MAGIC
        rest = b"".join([content, b"\0", *library_file.read(file, "")[1]])
        head = self._HEADER.pack(magic, library_file.FORMAT_VERSION, 0, zlib.crc32(rest), len(rest))
        whole = file.replace(magic, bytes(len(magic))) + head + rest
        _use_library(whole, original, folder)
