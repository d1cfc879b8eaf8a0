import itertools
import os
import re
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from support import talkers

import tensormill as tm
from benchmarks import engines, library, llm, perplexity, report
from benchmarks.__main__ import parse
from benchmarks.race import Race, race, require_agreement, started, take_turns
from benchmarks.sections import DEFAULT, Settings
from benchmarks.worker import Worker, peak_bytes
from tensormill.llm import language_model

pytestmark = pytest.mark.skipif(os.name != "posix", reason="engines are stopped by signals")


def three_way(ours, onnxruntime, openvino):
    return Race(dict(zip(engines.ENGINES, [ours, onnxruntime, openvino])), 1e-6)


def test_the_speed_is_the_median_ratio_to_the_faster_peer():
    result = three_way([1, 2, 10], [3, 6, 10], [2, 4, 90])
    assert (result.speed("ONNX Runtime"), result.speed()) == (3, 2)


def test_the_table_ends_with_the_geometric_mean_and_the_worst(capsys):
    races = {"a": three_way([1], [8], [9]), "b": three_way([2], [3], [1])}
    report.print_summary(report.print_races("Models", races.items()))
    table = [line.split("|") for line in capsys.readouterr().out.splitlines() if "|" in line]
    assert len({len(row) for row in table}) == 1
    assert [row[-3].strip(" *") for row in table[2:]] == ["8.00×", "0.50×", "2.00×", "0.50×"]


def test_the_chart_names_each_model_and_its_speed(tmp_path):
    pytest.importorskip("matplotlib")
    report.write_chart({"resnet": three_way([2], [3], [4])}, tmp_path / "chart.svg")
    assert all(text in (tmp_path / "chart.svg").read_text() for text in ("resnet", "1.50×"))


@pytest.mark.parametrize("wrong", [[[1, 1.001]], [[1, np.nan]], [[1]], []])
def test_an_engine_that_disagrees_ends_the_run(wrong):
    with pytest.raises(SystemExit, match="ours differs from peer"):
        require_agreement({"ours": list(map(np.array, wrong)), "peer": [np.ones(2)]}, "peer")


def test_engines_race_in_their_own_processes(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]>
        square (float[n, 4] x) => (float[n, 4] y) { y = Mul(x, x) }"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "square.onnx")
    feeds = {"x": np.arange(12, dtype="float32").reshape(3, 4)}
    loaders = {
        name: partial(engines.ENGINES[name], path, 1, engines.shapes_of(feeds))
        for name in (engines.OURS, engines.REFERENCE)
    }
    with started(loaders, tmp_path / "cache") as workers:
        result = race(workers, feeds, rounds=2, seconds=0)
    assert [len(times) for times in result.times.values()] == [2, 2]
    assert result.error == 0


@pytest.mark.toolchain
def test_a_c_program_races_against_python(tmp_path, capsys):
    text = """<ir_version: 8, opset_import: ["": 17]>
        square (float[n] x) => (float[n] y) { y = Mul(x, x) }"""
    model, settings = (
        tm.compile_model(onnx.parser.parse_model(text)),
        Settings([], 1, 2, 0, tmp_path),
    )
    library.measure(model, [("square", {"x": np.float32([1, 2, 3])})], settings)
    assert re.fullmatch(
        r"\| square( \| [\d.]+ ms){2} \| .*× \| 0 MB \| \d+ KB \|\n", capsys.readouterr().out
    )


def test_trials_take_turns_at_going_first():
    clock = itertools.count().__next__
    assert take_turns({"a": clock, "b": clock}, 3) == {"a": [0, 3, 4], "b": [1, 2, 5]}


@pytest.mark.parametrize(
    ("task", "calls"),
    [
        (llm.Task(generated=3), [(0, 1), (1, 1), (2, 1)]),
        (llm.Task(read=9), [(0, 9)]),
        (llm.Task(context=7, generated=2), [(7, 1), (8, 1)]),
    ],
)
def test_a_timed_task_does_all_of_its_work_each_time(task, calls, monkeypatch):
    seen = []

    class Watched(talkers.Talker):
        def feed(self, tokens):
            seen.append((len(self.tokens), len(tokens)))
            return super().feed(tokens)

    monkeypatch.setattr(language_model, "Decoder", Watched)
    monkeypatch.setattr(llm, "time", SimpleNamespace(perf_counter=seen.__len__))
    model = language_model.LanguageModel(talkers.talking(talkers.text_files()))
    for _ in range(2):
        assert seen[-llm.seconds_for(model, task) :] == calls


@pytest.mark.parametrize("one_at_a_time", [False, True])
def test_perplexity_scores_what_follows_the_middle_of_each_whole_window(one_at_a_time):
    chances = np.array([[0.9, 0.1], [0.3, 0.7]])  # of each token, after each
    logits = np.log(chances) + 1000
    decoder = SimpleNamespace(
        rewind=lambda _: None, feed=lambda ids: logits[ids[-1]], score=lambda ids: logits[ids]
    )
    tokens = [0, 0, 0, 0, 1, 1, *[0, 0, 0, 1, 0, 0], *[1, 0, 1, 0, 1]]
    expected = (0.1 * 0.7 * 0.3 * 0.9) ** (-1 / 4)
    assert perplexity.perplexity(decoder, tokens, 6, one_at_a_time) == pytest.approx(expected)


def test_peak_memory_is_the_workers_own():
    with Worker(tuple) as idle, Worker(partial(np.ones, 100_000_000, "uint8")) as full:
        assert full.call(peak_bytes) - idle.call(peak_bytes) == pytest.approx(1e8, rel=0.1)


def test_an_engine_that_dies_ends_the_run():
    with pytest.raises(SystemExit, match="status 3"):
        Worker(partial(os._exit, 3))


@pytest.mark.parametrize(
    ("arguments", "sections", "models"),
    [("", list(DEFAULT), []), ("vit", ["models"], ["vit"]), ("compile vit", ["compile"], ["vit"])],
)
def test_names_choose_sections_and_models(arguments, sections, models):
    options = parse(arguments.split())
    assert (options.sections, options.models) == (sections, models)


@pytest.mark.parametrize("arguments", ["alexnet", "tvm", "--rounds 2", "compile --chart a.svg"])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(SystemExit):
        parse(arguments.split())
