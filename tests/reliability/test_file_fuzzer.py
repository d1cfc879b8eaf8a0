"""The fuzzer of parsers and loaders, and the smallest case of each kind of fault that it found."""

import ast
import json
import re
import unicodedata
from random import Random

import onnx
import pytest

import tensormill as tm
from fuzz.files import FORMATS, FUZZER
from fuzz.files.scripts import WORDS
from fuzz.fuzzer import Address, attempt
from tensormill.base import stored
from tensormill.runtime import checksum, model
from tensormill.schedule.database import TuningWarning


def faults_among(seeds):
    outcomes = ((seed, attempt(FUZZER, Address(seed))) for seed in seeds)
    return ((seed, outcome) for seed, outcome in outcomes if outcome.is_fault)


def seeds_of(name, count):
    return (seed for seed in range(count) if FUZZER.generate(seed).format == name)


def test_the_first_seeds_give_a_result_or_a_refusal():
    assert list(faults_among(range(600))) == []


@pytest.mark.parametrize("name", FORMATS)
def test_the_originals_are_sound(name, tmp_path, recwarn):
    kind = FORMATS[name][0]
    for number, content in enumerate(kind.originals):
        kind.use(content, number, tmp_path)
    assert not [each for each in recwarn if each.category is TuningWarning]


def test_a_loader_that_checks_no_types_is_found(monkeypatch):
    monkeypatch.setattr(model, "require_sound", lambda manifest: None)
    _, outcome = next(faults_among(seeds_of("mill manifest", 3000)))
    assert "Error in" in outcome.label


def test_a_checksum_that_always_matches_is_found(monkeypatch):
    class Anything(int):
        def __ne__(self, other):
            return False

    monkeypatch.setattr(checksum, "of_file", lambda *_: Anything())
    _, outcome = next(faults_among(seeds_of("mill", 3000)))
    assert "passed their checksum" in outcome.label


def test_a_mutated_script_has_only_safe_words():
    assert not {"eval", "exec", "open", "exit", "getattr", "range", "os"} & WORDS
    assert not [word for word in WORDS if word.startswith("_")]
    kind, random = FORMATS["script"][0], Random(0)
    for content in kind.originals:
        for _ in range(40):
            content = kind.edited(content, random)
            text = unicodedata.normalize("NFKC", content.decode(errors="surrogatepass"))
            assert set(re.findall(r"\w+", text)) <= WORDS


def changed(content, path, value):
    holder = document = json.loads(content)
    *outer, last = ast.literal_eval(path)
    for key in outer:
        holder = holder[key]
    holder[last] = value
    return json.dumps(document, separators=(",", ":")).encode()


MAIN = "'graphs', 'functions', 'main'"


@pytest.mark.parametrize(
    ("name", "original", "path", "value", "message"),
    [
        ("mill manifest", 0, "'cpu_features', 0", 1, r"\['cpu_features'\]\[0\] must be .* str"),
        ("mill manifest", 0, f"{MAIN}, 'params'", "x", "must be a list, not 'x'"),
        ("mill manifest", 0, f"{MAIN}, 'result', 'ndim'", 2**40, "must be a rank"),
        ("mill manifest", 0, "'graphs', 'sites', 0", "lost", "no kernel 'lost'"),
        ("mill manifest", 0, f"{MAIN}, 'result', 'dtype'", "handle", "cannot hold"),
        ("mill manifest", 0, "'outputs',", [], "not those of its code"),
        ("mill manifest", 0, "'sections', 0, 'size'", -1, "must be a count"),
        ("mill manifest", 1, "'device', 'parts'", [], "no part 0"),
        ("library description", 0, "'entries', 'main'", "a\0", "must be a symbol"),
        ("library description", 0, "'sections', 0", 1, "sizes"),
        ("library description", 1, "'graphs', 'factory', 'graph', 'nodes'", [], "damaged"),
        ("library description", 1, "'graphs', 'factory', 'graph', 'heads', 0, 0", 3, "damaged"),
        ("ir", 0, "'nodes', 0, 'fields', 'name'", 0, r"tir\.Var\.name must be .* str, not 0"),
        ("ir", 0, "'nodes', -1, 'fields', 'body'", {"node": 0}, "must be .* Stmt, not a Var"),
    ],
)
def test_a_value_that_does_not_fit_is_named(name, original, path, value, message, tmp_path):
    kind = FORMATS[name][0]
    with pytest.raises(tm.TVMError, match=message):
        kind.use(changed(kind.originals[original], path, value), original, tmp_path)


@pytest.mark.parametrize(
    ("original", "path", "value", "message"),
    [
        (0, "'trace', 0, 0, 1", ["sums", [1]], "no PrimFunc"),
        (0, "'trace', 0, 0", ["WorkOn", [], {}, None], "must be a list of 1"),
        (0, "'trace', 0, 4, 1, 0", 4, "candidates must be a list"),
        (0, "'trace', 0, 6, 1, 2", {"lambda": [2]}, "must be a list of 2"),
        (1, "'trace', 0, 3, 2, 'index'", [], "index must be"),
        (2, "'origin', 'autotvm', 'config', 'entity', 0, 2", "x", "tile must be a list"),
        (2, "'origin', 'autotvm'", 1, "must be a mapping"),
        (3, "'origin', 'timestamp'", None, "timestamp"),
    ],
)
def test_a_record_that_does_not_fit_is_named(original, path, value, message, tmp_path):
    kind = FORMATS["tuning"][0]
    lines = kind.originals[original].split(b"\n")
    lines[len(lines) // 2] = changed(lines[len(lines) // 2], path, value)
    with pytest.raises(tm.TVMError, match=message):
        kind.use(b"\n".join(lines), original, tmp_path)


@pytest.mark.parametrize("depth", [stored.MOST_JSON_DEPTH + 1, 100_000])
@pytest.mark.parametrize("name", ["target", "mill manifest", "library description", "ir"])
def test_json_that_is_nested_deeply_is_refused(name, depth, tmp_path):
    content = b'{"kind":' + b"[" * depth + b"]" * depth + b"}"
    with pytest.raises(tm.TVMError, match="nested more than"):
        FORMATS[name][0].use(content, 0, tmp_path)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('with T.allocate([4], "int8", 16) as data:', "storage_scope must be .* str, not 16"),
        ("for i in T.serial(2, annotations={0: 1}):", r"annotations\[0\] must be .* str"),
    ],
)
def test_a_name_in_a_script_must_be_a_string(line, message):
    with pytest.raises(tm.TVMError, match=f"(?s){message}.*<str>:3"):
        tm.script.from_source(f"@T.prim_func\ndef f():\n {line}\n  T.evaluate(1)")


@pytest.mark.parametrize(
    "text",
    [
        '@T.prim_func\ndef f():\n with T.attr("default", "note", 1):\n  T.evaluate(1)',
        '@R.function\ndef f(x: R.Tensor((2,), "int8")):\n return R.cumsum(x, exclusive=None)',
    ],
)
def test_what_a_script_may_say_loosely_is_saved_and_loaded(text):
    func = tm.script.from_source(text)
    tm.ir.assert_structural_equal(tm.ir.load_json(tm.ir.save_json(func)), func)


@pytest.mark.parametrize(
    ("value", "message"),
    [("R.str(x)", "value must be .* str, not a Var"), ("R.prim_value(3, 4)", "too many")],
)
def test_a_value_of_a_graph_takes_only_its_own_arguments(value, message):
    with pytest.raises(tm.TVMError, match=message):
        tm.script.from_source(f"@R.function\ndef f(x: R.Object):\n return {value}")


def test_a_note_on_plain_data_is_saved_and_loaded():
    note = tm.tir.AttrStmt("subject", "note", 1, tm.tir.Evaluate(1))
    assert tm.ir.load_json(tm.ir.save_json(note)).node == "subject"


def test_a_host_that_is_empty_is_none():
    assert tm.target.Target({"kind": "cuda", "host": []}).host is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: setattr(m.opset_import[0], "version", -(2**63)), "no opset -9"),
        (lambda m: m.graph.initializer[0].dims.pop(0), "window of 0 axes"),
    ],
)
def test_an_onnx_model_with_an_absurd_field_is_refused(change, message):
    change(proto := onnx.ModelProto.FromString(FORMATS["onnx"][0].originals[1]))
    with pytest.raises(tm.TVMError, match=message):
        tm.compile_model(proto)
