"""The cache heals, keeps to its caps, and touches only what is its own."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from support.mishaps import DONE, in_child
from support.onnx_graphs import Graph

import tensormill as tm
from tensormill.base.cache_folder import KERNELS, MODELS, SHELVES
from tensormill.driver import kernels

X = np.arange(-2, 2, dtype="float32")
NOBODY = 65534


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORMILL_CACHE_DIR", str(tmp_path / "the cache"))
    return tmp_path / "the cache"


def compile_and_check(operator="Neg"):
    g = Graph()
    model = tm.compile_model(g.model(getattr(g, operator)(g.input("x", [4]))))
    (result,) = model.run({"x": X}).values()
    np.testing.assert_array_equal(result, {"Neg": -X, "Abs": abs(X)}[operator])


def flip(path, other):
    content = bytearray(path.read_bytes())
    content[len(content) * 3 // 4] ^= 1
    path.write_bytes(content)


def instead(make):
    return lambda path, other: (path.unlink(), make(path, other))


DAMAGE = {
    "emptied": lambda path, other: path.write_bytes(b""),
    "flipped": flip,
    "swapped": lambda path, other: path.write_bytes(other.read_bytes()),
    "a link": instead(lambda path, other: path.symlink_to(other)),
    "a folder": instead(lambda path, other: path.mkdir()),
    "a pipe": instead(lambda path, other: os.mkfifo(path)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_made_again(damage, folder, monkeypatch):
    compile_and_check("Abs")
    others = {path: path.read_bytes() for path in folder.glob("*/*")}
    compile_and_check()
    for path in set(folder.glob("*/*")) - others.keys():
        DAMAGE[damage](path, next(each for each in others if each.parent == path.parent))
    compile_and_check()
    assert {path: path.read_bytes() for path in others} == others
    monkeypatch.delattr(kernels, "compile_kernel")
    compile_and_check()
    MODELS.clear()
    compile_and_check()


def test_a_read_only_cache_still_serves(folder, monkeypatch):
    KERNELS.write_bytes("old", b"code")
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o555)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TENSORMILL_CACHE_DIR", ".")

    def job():
        if not os.geteuid():  # root may write anywhere
            os.seteuid(NOBODY)
        assert KERNELS.read_bytes("old") == b"code"
        with pytest.warns(UserWarning, match="cannot write to the compile cache.*denied"):
            KERNELS.write_bytes("new", b"code")

    assert in_child(job) == DONE


@pytest.mark.parametrize("shelf", SHELVES, ids=lambda shelf: shelf.name)
def test_a_folder_keeps_to_its_cap_and_to_what_is_in_use(shelf, monkeypatch):
    monkeypatch.setenv("TENSORMILL_CACHE_SIZE", f"1G, {shelf.name.upper()} = 20 KiB")
    random = np.random.default_rng(0)
    shelf.write_bytes("favourite", b"code")
    (mine := shelf.folder / f"mine{shelf.suffix}").write_bytes(bytes(30_000))
    for number in range(300):
        shelf.write_bytes(str(number), content := random.bytes(random.integers(300)))
        assert sum(entry.size for entry in shelf.entries()) <= 20 << 10
        assert shelf.read_bytes(str(number)) == content
        assert shelf.read_bytes("favourite") == b"code"
    assert shelf.find("0") is None and mine.exists()
    shelf.write_bytes("too large", bytes(21 << 10))
    assert shelf.find("too large") is None and shelf.find("favourite")


def test_a_cap_of_zero_turns_the_cache_off(folder, monkeypatch):
    monkeypatch.setenv("TENSORMILL_CACHE_SIZE", "0")
    compile_and_check()
    assert not folder.exists()


@pytest.mark.parametrize("size", ["big", "-1", "1,5G", "kernel=1G", "models=1G,models=2G"])
def test_a_cap_that_is_not_understood_is_refused(size, monkeypatch):
    monkeypatch.setenv("TENSORMILL_CACHE_SIZE", size)
    with pytest.raises(tm.TVMError, match="TENSORMILL_CACHE_SIZE"):
        compile_and_check()


def test_the_command_shows_and_clears_only_what_is_ours(folder):
    def command(*words):
        line = [sys.executable, "-m", "tensormill", "cache", *words]
        return subprocess.run(line, capture_output=True, text=True, check=True).stdout

    compile_and_check()
    size = sum(path.stat().st_size for path in folder.glob("*/*"))
    (folder / "kernels" / ".tensormill-0123456789abcdef.partial").touch()
    mine = [folder / "notes", folder / "models" / "mine.mill", folder / "kernels" / "a.kernel"]
    for path in mine:
        path.write_text("mine")
    shown = json.loads(command("--json"))
    assert shown["path"] == str(folder)
    assert [each["entries"] for each in shown["folders"]] == [1, 1, 0]
    assert sum(each["bytes"] for each in shown["folders"]) == size
    assert json.loads(command("clear", "--json"))["removed"] == {"entries": 2, "bytes": size}
    assert {path for path in folder.rglob("*") if path.is_file()} == set(mine)
    assert "removed 0 entries" in command("--clear")
