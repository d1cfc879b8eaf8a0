import subprocess
import sys

import numpy as np
import pytest

import tensormill as tm
from tensormill.base.host import architecture, host_cpu
from tensormill.runtime import mill_file


@pytest.fixture
def saved(model, tmp_path):
    path = tmp_path / "my model.mill"
    model.save(path)
    return path


def test_a_loaded_model_is_the_saved_one(saved, model, lookup):
    loaded = tm.load_model(saved, threads=1)
    assert (loaded.inputs, loaded.outputs, loaded.threads) == (model.inputs, model.outputs, 1)
    loaded.save(saved)  # over the file that its weights are mapped from
    feeds = lookup.feeds(11)
    for each in (loaded, tm.load_model(saved)):
        lookup.assert_right(each.run(feeds), feeds)


def test_running_a_saved_model_imports_no_compiler(saved):
    program = (
        "import sys, tensormill\n"
        "tensormill.load_model(sys.argv[1]).run({'x': [[0.0] * 40], 'ids': [1]})\n"
        "assert not {'onnx', 'torch'} & set(sys.modules)\n"
        "print(*sorted({m.split('.')[1] for m in sys.modules if m.startswith('tensormill.')}))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", program, saved], text=True)
        == "base runtime\n"
    )


def test_damage_anywhere_is_noticed_or_harmless(saved, lookup, tmp_path):
    content, feeds, noticed = saved.read_bytes(), lookup.feeds(5), 0
    places = [*range(32), *np.random.default_rng(0).integers(len(content), size=100)]
    for number, place in enumerate(places):
        damaged = bytearray(content)
        damaged[place] ^= 0x10
        (path := tmp_path / f"{number}.mill").write_bytes(damaged)
        try:
            loaded = tm.load_model(path)
        except tm.TVMError:
            noticed += 1
        else:  # the padding between two sections
            lookup.assert_right(loaded.run(feeds), feeds)
    assert noticed > 120


def _flip_a_bit(data, at):
    data[at] ^= 0x80


def _swap_two_words(data, at):
    words = data[: data.size // 8 * 8].view("u8")
    words[[at // 8 - 3, at // 8 - 1]] = words[[at // 8 - 1, at // 8 - 3]]


def _flip_two_top_bits(data, at):
    data[[at // 8 * 8 - 1, at // 8 * 8 - 9]] ^= 0x80


@pytest.mark.parametrize("damage", [_flip_a_bit, _swap_two_words, _flip_two_top_bits])
@pytest.mark.parametrize("at", [100, (9 << 20) + 5000, (10 << 20) + 4999])
def test_damage_to_a_large_section_is_noticed(tmp_path, damage, at):
    path, size = tmp_path / "x.mill", (10 << 20) + 5000
    weights = np.random.default_rng(0).integers(256, size=size, dtype="u1")
    mill_file.write(path, {}, [weights])
    np.testing.assert_array_equal(mill_file.read(path)[1][0], weights)
    content = np.fromfile(path, "u1")
    damage(content[-size:], at)
    content.tofile(path)
    with pytest.raises(tm.TVMError, match="a checksum does not match"):
        mill_file.read(path)


def test_models_compile_and_run_after_one_is_loaded(saved, lookup):
    """Loading drops LLVM's pages, which must come back."""
    tm.load_model(saved)
    feeds = lookup.feeds(3)
    model = tm.compile_model(lookup.proto, shapes={"x": (3, 40)})
    lookup.assert_right(model.run(feeds), feeds)


@pytest.mark.parametrize("kept", [3, 20, 200, -1])
def test_a_cut_off_file_is_refused(saved, kept):
    saved.write_bytes(saved.read_bytes()[:kept])
    with pytest.raises(tm.TVMError, match="is damaged: it is cut off"):
        tm.load_model(saved)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "No such file"), (b"", "is empty"), (b"hello", "not a .mill file")],
)
def test_other_files_are_refused(tmp_path, content, message):
    if content is not None:
        (tmp_path / "x.mill").write_bytes(content)
    with pytest.raises(tm.TVMError, match=message):
        tm.load_model(tmp_path / "x.mill")


def test_a_newer_format_is_refused(model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(mill_file, "FORMAT_VERSION", 99)
        model.save(tmp_path / "x.mill")
    with pytest.raises(tm.TVMError, match="format version 99"):
        tm.load_model(tmp_path / "x.mill")


def test_code_for_a_missing_cpu_feature_is_refused(saved):
    manifest, sections = mill_file.read(saved)
    mill_file.write(saved, {**manifest, "cpu_features": ["avx1024"]}, sections)
    with pytest.raises(tm.TVMError, match="another CPU: this one lacks avx1024"):
        tm.load_model(saved)


def test_code_for_another_architecture_is_saved_but_not_run(lookup, tmp_path):
    other = "aarch64" if architecture(host_cpu().triple) == "x86_64" else "x86_64"
    model = tm.compile_model(lookup.proto, f"llvm -mtriple={other}-linux-gnu")
    model.save(tmp_path / "x.mill")
    for attempt in (lambda: model.run(lookup.feeds(1)), lambda: tm.load_model(tmp_path / "x.mill")):
        with pytest.raises(tm.TVMError, match=f"compiled for {other}-.*linux-gnu"):
            attempt()


def test_a_failed_save_keeps_the_earlier_file(saved, model):
    program = (
        "import resource, signal, sys, tensormill\n"
        "model = tensormill.load_model(sys.argv[1])\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))\n"
        "model.save(sys.argv[1])"
    )
    before = saved.read_bytes()
    result = subprocess.run([sys.executable, "-c", program, saved], capture_output=True, text=True)
    assert "FileError: cannot write" in result.stderr
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
