"""An ONNX model is only data, and the cache, which is code, is private."""

import os
import stat
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support.onnx_graphs import Graph

import tensormill as tm
from tensormill.base import cache_folder
from tensormill.frontend.onnx import from_onnx

X = np.arange(4, dtype="float32")
WEIGHTS = np.array([1, 2, 4, 8], "float32")
_listeners = []
sys.addaudithook(lambda *event: _listeners and _listeners[0].append(event))


@pytest.fixture
def events():
    """All that Python opens, compiles and starts during the test."""
    _listeners.append(heard := [])
    yield heard
    _listeners.clear()


def stored_in(location):
    tensor = onnx.TensorProto(name="w", data_type=onnx.TensorProto.FLOAT, dims=[4])
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    return tensor


def constant(tensor):
    return helper.make_node("Constant", [], ["w"], value=tensor)


def in_initializer(model, tensor):
    model.graph.initializer.append(tensor)


def in_constant(model, tensor):
    model.graph.node.append(constant(tensor))


def in_sparse_constant(model, tensor):
    sparse = helper.make_sparse_tensor(tensor, numpy_helper.from_array(np.arange(4)), [4])
    model.graph.node.append(helper.make_node("Constant", [], ["w"], sparse_value=sparse))


def in_branch(model, tensor):
    tensor.name = "inner"
    result = helper.make_empty_tensor_value_info("inner")
    branch = helper.make_graph([], "branch", [], [result], [tensor])
    model.graph.initializer.append(numpy_helper.from_array(np.array(True), "test"))
    model.graph.node.append(
        helper.make_node("If", ["test"], ["w"], then_branch=branch, else_branch=branch)
    )


def in_function(model, tensor):
    nodes, opsets = [constant(tensor)], model.opset_import
    model.functions.append(helper.make_function("local", "Weights", [], ["w"], nodes, opsets))
    model.opset_import.add(domain="local", version=1)
    model.graph.node.append(helper.make_node("Weights", [], ["w"], domain="local"))


PLACES = [in_initializer, in_constant, in_sparse_constant, in_branch, in_function]


@pytest.fixture
def folder(tmp_path):
    """A model's folder. `secret` lies outside it, in two places, and links lead there."""
    folder = tmp_path / "model"
    for each in (folder / "parts", tmp_path / "model-private"):
        each.mkdir(parents=True)
    for path in (folder / "parts/weights", tmp_path / "secret", tmp_path / "model-private/secret"):
        path.write_bytes(WEIGHTS.tobytes())
    links = {
        "inside": "parts/weights",
        "relative": "../secret",
        "absolute": tmp_path / "secret",
        "chain": "relative",
        "parent": "..",
        "sibling": "../model-private/secret",
        "loop": "loop",
        "dangling": "nothing",
    }
    for name, target in links.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    return folder


def saved_model(folder, location, place=in_initializer):
    g = Graph()
    model = g.model(g.Add(g.input("x", [4]), "w"))
    place(model, stored_in(location))
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def assert_refused_unread(model, message, events):
    events.clear()
    with pytest.raises(tm.TVMError, match=message):
        tm.compile_model(model)
    paths = [details[0] for event, details in events if event == "open"]
    opened = [os.path.realpath(path) for path in paths if not isinstance(path, int)]
    assert not [path for path in opened if path.endswith("secret")]
    assert isinstance(model, onnx.ModelProto) or os.path.realpath(model) in opened


@pytest.mark.parametrize(
    "location",
    [
        "../secret", "parts/../../secret", "./../secret", "{outside}/secret", "/{outside}/secret",
        "../model-private/secret", "relative", "absolute", "chain", "parent/secret", "sibling",
        "parts/weights\0/../../secret",
    ],
)  # fmt: skip
def test_nothing_outside_the_folder_is_read(folder, location, events):
    model = saved_model(folder, location.format(outside=folder.parent))
    assert_refused_unread(model, "outside the model's folder", events)


@pytest.mark.parametrize("place", PLACES)
def test_that_holds_wherever_a_tensor_stands(folder, place, events):
    assert_refused_unread(saved_model(folder, "relative", place), "outside the model's", events)
    [y] = tm.compile_model(saved_model(folder, "inside", place)).run({"x": X}).values()
    np.testing.assert_array_equal(y, X + WEIGHTS)


@pytest.mark.parametrize(
    "location", ["", ".", "parts", "pipe", "loop", "dangling", "x" * 5000, "..\\x", "~/x"]
)
def test_a_location_that_is_no_file_is_refused(folder, location, events):
    assert_refused_unread(saved_model(folder, location), "cannot read|not a regular file", events)


def test_a_link_whose_real_path_is_too_long_for_the_system_is_refused(folder, events, monkeypatch):
    monkeypatch.chdir(folder)
    for _ in range(17):
        os.mkdir("d" * 250)
        os.symlink("d" * 250, "a")
        os.chdir("a")
    os.symlink(folder.parent / "secret", "weights")
    assert_refused_unread(saved_model(folder, "a/" * 17 + "weights"), "too long|outside", events)


@pytest.mark.parametrize("place", PLACES)
def test_a_model_in_memory_has_no_folder(folder, place, events, monkeypatch):
    monkeypatch.chdir(folder.parent)
    model = onnx.ModelProto.FromString(saved_model(folder, "secret", place).read_bytes())
    assert_refused_unread(model, "was not loaded", events)


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize(
    "name",
    [
        "open('{0}', 'w')",
        "\"); open('{0}', 'w'); (\"",
        "$(touch {0})`touch {0}`; touch {0}",
        '*/\n#include "{0}"\n/*\\',
        '"\nmodule asm ".incbin \\22{0}\\22"\n;',
        "{{0.__class__}} %n %s {0}",
    ],
)
def test_names_that_are_code_stay_names(tmp_path, name, target, events):
    """Python or a shell would make the file, and a compiler would fail for the lack of it."""
    name, g = name.format(marker := tmp_path / "marker"), Graph()
    model = g.model(g.Gather(g.input(name, [name]), g.input("at", [2], "int64"), name=name))
    model.graph.node[0].output[0] = model.graph.output[0].name = name + "out"
    model.graph.name = model.doc_string = model.producer_name = name
    model.metadata_props.add(key=name, value=name)
    tm.compile_model(model, target).save(tmp_path / "m.mill")
    loaded = tm.load_model(tmp_path / "m.mill")
    assert loaded.run({name: X, "at": np.array([3, 1])})[name + "out"].tolist() == [3, 1]
    with pytest.raises(tm.TVMError, match="9"):
        loaded.run({name: X, "at": np.array([9, 1])})
    assert not [x for event, x in events if event != "open" and str(marker) in repr(x)]
    mod = from_onnx(model)
    tm.ir.assert_structural_equal(tm.script.from_source(mod.script(show_meta=True)), mod)
    assert not marker.exists()


@pytest.mark.parametrize(("domain", "op_type"), [("os", "system"), ("", "PyOp"), ("", "abort")])
def test_an_operator_names_no_function_of_python_or_c(domain, op_type):
    g = Graph()
    model = g.model(getattr(g, op_type)(g.input("x", [4])))
    model.graph.node[0].domain = domain
    with pytest.raises(tm.TVMError, match=f"(?s)support.*{op_type}"):
        tm.compile_model(model)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORMILL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def adder(amount):
    g = Graph()
    return g.model(g.Add(g.input("x", [4]), float(amount)))


def amount_added(model):
    [y] = tm.compile_model(model).run({"x": X}).values()
    return y[0]


def test_only_its_user_can_open_the_cache_whatever_the_umask(cache):
    earlier = os.umask(0)
    try:
        tm.compile_model(adder(1))
    finally:
        os.umask(earlier)
    paths = [cache, *cache.rglob("*")]
    assert {path.suffix for path in paths} == {"", ".mill", ".kernel"}
    for path in paths:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)


def give_away(path, monkeypatch):
    if os.geteuid() == 0:
        os.chown(path, 4242, -1)
    else:  # only root can give a file away
        monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)


def link_to(entry, _):
    entry.symlink_to(entry.rename(entry.parent.with_name("elsewhere")))


@pytest.mark.filterwarnings("ignore:cannot write to the compile cache")
@pytest.mark.parametrize(
    "expose",
    [
        lambda entry, _: entry.chmod(0o620),
        lambda entry, _: entry.chmod(0o602),
        lambda entry, _: entry.parent.chmod(0o770),
        lambda entry, _: entry.parent.chmod(0o1777),
        give_away,
        lambda entry, monkeypatch: give_away(entry.parent, monkeypatch),
        link_to,
    ],
)
def test_an_entry_that_another_user_could_have_written_is_not_run(cache, expose, monkeypatch):
    assert amount_added(adder(1)) == 1
    [entry], planted = (cache / "models").iterdir(), cache.with_name("planted.mill")
    tm.compile_model(adder(2)).save(planted)
    entry.unlink()
    entry.write_bytes(planted.read_bytes() + entry.name.encode())
    entry.chmod(0o600)
    assert amount_added(adder(1)) == 2  # while it is private, it passes
    expose(entry, monkeypatch)
    assert amount_added(adder(1)) == 1


def test_nothing_is_left_in_a_folder_that_others_may_write_to(cache):
    for shelf in cache_folder.SHELVES:
        shelf.folder.mkdir(parents=True)
        shelf.folder.chmod(0o777)
    with pytest.warns(match="other users may write"):
        assert amount_added(adder(3)) == 3
    assert not list(cache.glob("*/*"))
