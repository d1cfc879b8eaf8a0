import pytest
from support.graph_stages import fused_kernels
from support.onnx_graphs import Graph, check

from tensormill.relax.transform.questions import questions_asked
from tensormill.schedule.database import MemoryDatabase, TuningWarning
from tensormill.target import Target

AVX2 = Target("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell")


def convolutions(*names, batch=1):
    g = Graph()
    x = g.input("x", (batch, 16, 6, 6))
    for name in names:
        x = g.Conv(x, g.normal(16, 16, 3, 3), pads=[1] * 4, name=name)
    return g.model(x)


def inverted_block():
    g = Graph()
    wide = g.Relu(g.Conv(g.input("x", (1, 8, 6, 6)), g.normal(48, 8, 1, 1), name="expand"))
    return g.model(g.Conv(wide, g.normal(48, 1, 3, 3), group=48, pads=[1] * 4, name="depthwise"))


def questions_of(proto, topic, target=AVX2):
    with questions_asked() as questions:
        fused_kernels(proto, target)
    return [each for each in questions.values() if each.topic == topic]


def answering(question, answer, target=AVX2):
    database = MemoryDatabase()
    database.commit_choice(question.key, target, answer)
    return database


@pytest.mark.parametrize(("batch", "other"), [(1, 1), ("n", "m")])
def test_equal_layers_share_a_question_that_names_their_nodes(batch, other):
    (both,) = questions_of(convolutions("first", "second", batch=batch), "winograd tile")
    (alone,) = questions_of(convolutions("other", batch=other), "winograd tile")
    assert both.key == alone.key
    assert both.options == (0, 2, 4)
    assert ["first" in both.nodes[0], "second" in both.nodes[1]] == [True, True]


@pytest.mark.parametrize(("tile", "points"), [(0, None), (2, 4), (4, 6)])
def test_the_database_chooses_winograds_tile(tile, points):
    proto = convolutions("conv")
    with answering(*questions_of(proto, "winograd tile"), tile):
        buffers = [b for _, func in fused_kernels(proto, AVX2) for b in func.buffers]
    sides = [int(b.shape[0]) for b in buffers if len(b.shape) == 5 and int(b.shape[0]) > 1]
    assert sides == ([points] if tile else [])


def test_the_database_chooses_the_width_of_panels_and_whether_to_fuse():
    proto = inverted_block()
    expand, _ = questions_of(proto, "panel width")
    assert expand.options == (8, 16, 24, 32)
    with answering(expand, 32):
        buffers = [b for _, func in fused_kernels(proto, AVX2) for b in func.buffers]
    assert [2, 1, 1, 8, 32] in [list(map(int, b.shape)) for b in buffers]
    with answering(*questions_of(proto, "fuse in bands"), 0):
        apart = fused_kernels(proto, AVX2)
    assert len(apart) == len(fused_kernels(proto, AVX2)) + 1


@pytest.mark.parametrize("answer", [3, "4", True, [2]])
def test_an_answer_that_is_no_option_is_ignored(answer):
    (question,) = questions_of(proto := convolutions("conv"), "winograd tile")
    with answering(question, answer), pytest.warns(TuningWarning, match="options are"):
        (again,) = questions_of(proto, "winograd tile")
    assert again.answer == question.default


def test_an_exact_model_does_not_ask_about_winograd():
    proto, target = convolutions("conv"), Target("llvm")
    database = answering(*questions_of(proto, "winograd tile", target), 4, target)
    with database, questions_asked() as questions:
        model = check(proto, {"x": Graph().normal(1, 16, 6, 6)}, exact=True)
    assert {each.topic for each in questions.values()} == {"panel width"}
    assert not any("winograd" in name for name in model.kernels)


def test_the_most_unusual_answers_keep_the_result():
    proto, target, database = inverted_block(), Target("llvm"), MemoryDatabase()
    for question in questions_of(proto, "panel width", target):
        farthest = max(question.options, key=lambda option: abs(option - question.default))
        database.commit_choice(question.key, target, farthest)
    with database:
        check(proto, {"x": Graph().normal(1, 8, 6, 6)})
