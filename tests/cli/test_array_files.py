import io
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.onnx_graphs import Graph

from tensormill.base.errors import FileError
from tensormill.cli.array_files import read_inputs
from tensormill.runtime.tensor_spec import TensorSpec


@pytest.fixture
def difference(command, x):
    """A model of `a=1` - b, with x in a.npy and 2x in b=2.npy."""
    g = Graph()
    onnx.save(g.model(g.Sub(g.input("a=1", [2, 5]), g.input("b", [2, 5]))), "sub.onnx")
    np.save("a.npy", x)
    np.save("b=2.npy", np.asfortranarray(2 * x).astype(">f4"))
    np.savez("a.npz", **{"a=1": x})
    return lambda flags: command(f"run sub.onnx -o y.npy {flags}")


@pytest.mark.parametrize(
    "flags", ["-i b=b=2.npy -i a=1=a.npy", "-i a.npz --input b=b=2.npy", "-i b=2.npy -i a.npz"]
)
def test_each_array_finds_its_input(difference, flags, x):
    assert difference(flags)[0] == 0
    np.testing.assert_array_equal(np.load("y.npy"), -x)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "the model needs a=1: float32[2, 5]; b"),
        ("-i a.npy", "cannot tell which input"),
        ("-i a.npy -i b=2.npy", "cannot tell which input"),
        ("-i a.npz -i a=1=a.npy", "given twice for 'a=1'"),
        ("-i b=a.npz", "has names of its own"),
    ],
)
def test_no_input_is_guessed_at(difference, flags, message):
    status, _, err = difference(flags)
    assert (status, message in err) == (2, True)


def test_without_a_file_the_outputs_are_printed(command):
    np.save("x.npy", np.array([[-1, 2, -3, 4.5, 0]], "float32"))
    assert command("run m.onnx -i x.npy")[1] == "file: float32[1, 5]\n  [[0.  2.  0.  4.5 0. ]]\n"


def test_bfloat16_survives_a_file(tmp_path, x):
    np.save(tmp_path / "x.npy", narrow := x.astype(ml_dtypes.bfloat16))
    feeds = read_inputs([str(tmp_path / "x.npy")]).feeds([TensorSpec("x", "bfloat16", x.shape)])
    np.testing.assert_array_equal(feeds["x"], narrow, strict=True)


def test_pickles_and_other_members_are_refused(tmp_path):
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    with zipfile.ZipFile(tmp_path / "text.npz", "w") as archive:
        archive.writestr("x", "text")
    for name in ("pickle.npy", "text.npz"):
        with pytest.raises(FileError, match=name):
            read_inputs([str(tmp_path / name)])


@pytest.mark.parametrize(("old", "new"), [(b"<f8", b",f8"), (b" 'shape", b"B'shape")])
def test_a_damaged_header_is_refused(tmp_path, old, new):
    np.save(path := tmp_path / "x.npy", np.arange(6.0))
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(FileError, match=r"nor an \.npy file"):
        read_inputs([str(path)])


@settings(max_examples=40)
@given(st.sampled_from([np.save, np.savez, np.savez_compressed]), st.data())
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, save, data):
    save(whole := io.BytesIO(), np.arange(6.0))
    content = bytearray(whole.getvalue())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    path = Path(tmp_path_factory.getbasetemp(), "damaged")
    path.write_bytes(content)
    try:
        given = read_inputs([str(path)])
    except FileError as error:
        assert str(path) in str(error)
    else:
        assert all(isinstance(x, np.ndarray) for x in [*given.named.values(), *given.unnamed])
