"""The tools around the classic stack that we do not offer. They import, and refuse to be used."""

from __future__ import annotations

from tensormill.classic.absent import absent_module

__path__: list[str] = []
_CROSS = "export the model as C, and compile that with the device's toolchain"

for _name, _instead, *_submodules in [
    ("contrib.ndk", _CROSS),
    ("contrib.xcode", _CROSS),
    ("contrib.tar", 'call export_library("lib.tar"), with no fcompile'),
    ("contrib.relay_viz", "print the module", "dot", "interface", "terminal"),
    ("driver.tvmc", "use compile_model and tune_model, or the tensormill command", "model"),
    ("parser", "keep a module with tensormill.ir.save_json, and read it with load_json"),
]:
    absent_module(f"{__name__}.{_name.rpartition('.')[2]}", _name, _instead, *_submodules)
