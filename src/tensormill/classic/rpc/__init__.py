"""`rpc.LocalSession`, with which the tutorials for remote devices run on this machine."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tensormill import runtime
from tensormill.base.errors import InvalidValueError
from tensormill.base.files import PathLike, reading, writing
from tensormill.base.registry import get_global_func
from tensormill.base.surface import publish
from tensormill.classic.absent import absent
from tensormill.contrib.utils import TempDirectory

_INSTEAD = (
    "rpc.LocalSession() runs on this machine; for another, copy the file of export_library there "
    "and open it with runtime.load_module"
)
connect = absent("rpc.connect", _INSTEAD)
connect_tracker = absent("rpc.connect_tracker", _INSTEAD)
Server = absent("rpc.Server", _INSTEAD)
PopenSession = absent("rpc.PopenSession", _INSTEAD)
TrackerSession = absent("rpc.TrackerSession", _INSTEAD)
Tracker = absent("rpc.tracker.Tracker", _INSTEAD)
Proxy = absent("rpc.proxy.Proxy", _INSTEAD)


class LocalSession:
    """This process as a remote one. What is uploaded lies in a folder that goes with it."""

    def __init__(self) -> None:
        self._folder = TempDirectory()

    def _path(self, name: PathLike) -> Path:
        path = (self._folder / name).resolve()
        if not path.is_relative_to(self._folder.path.resolve()):
            raise InvalidValueError(
                f"{name} is not in the session's folder",
                hint="give the name that it was uploaded as",
            )
        return path

    def upload(self, data: PathLike | bytes | bytearray, target: str | None = None) -> None:
        """Copy a file, or bytes, to the session. A file keeps its last name by default."""
        if not isinstance(data, bytes | bytearray):
            target = target or Path(data).name
            with reading(data) as source:
                data = source.read()
        if not target:
            raise InvalidValueError("bytes need a `target` to be uploaded as")
        with writing(self._path(target)) as file:
            file.write(data)

    def download(self, path: str) -> bytearray:
        with reading(self._path(path)) as file:
            return bytearray(file.read())

    def remove(self, path: str) -> None:
        self._path(path).unlink(missing_ok=True)

    def listdir(self, path: str = ".") -> list[str]:
        return sorted(each.name for each in self._path(path).glob("*"))

    def load_module(self, path: PathLike) -> runtime.Module:
        """An uploaded library by its name, or any by its full path."""
        return runtime.load_module(self._folder / path)

    def get_function(self, name: str) -> Any:
        return get_global_func(name)

    device = context = staticmethod(runtime.device)
    cpu, cl, opencl = map(staticmethod, (runtime.cpu, runtime.cl, runtime.opencl))
    cuda, gpu, rocm = map(staticmethod, (runtime.cuda, runtime.gpu, runtime.rocm))
    vulkan, metal, webgpu = map(staticmethod, (runtime.vulkan, runtime.metal, runtime.webgpu))
    ext_dev, hexagon = map(staticmethod, (runtime.ext_dev, runtime.hexagon))


RPCSession = LocalSession

__getattr__, __dir__ = publish(__name__, internal="absent TempDirectory")
