"""The context decides which passes run, and who watches them."""

import threading

import pytest

from tensormill import IRModule, tir
from tensormill.ir.instrument import DumpIR, PassTimingInstrument
from tensormill.ir.transform import PassContext, Sequential, each_function
from tensormill.tir.stmt import NO_OP


def marking(name, opt_level):
    return each_function(tir.PrimFunc, name, lambda func: func.with_attr(name, 1), opt_level)


PIPELINE = Sequential([marking("basic", 0), marking("usual", 2), marking("bold", 3)], name="all")
MODULE = IRModule({"main": tir.PrimFunc((), NO_OP)})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["basic", "usual"]),
        ({"opt_level": 0}, ["basic"]),
        ({"opt_level": 3, "disabled_pass": ["usual"]}, ["basic", "bold"]),
        ({"opt_level": 0, "required_pass": ["bold"]}, ["basic", "bold"]),
        ({"required_pass": ["usual"], "disabled_pass": ["usual"]}, ["basic"]),
    ],
)
def test_the_context_chooses_the_passes(options, expected):
    with PassContext(*PassContext(**options).options):
        assert list(PIPELINE(MODULE)["main"].attrs) == expected
    assert not MODULE["main"].attrs


def test_instruments_see_each_pass_that_runs():
    events, timer = [], PassTimingInstrument()

    class Recorder:
        def run_before_pass(self, mod, info):
            events.append(f"{info.name}({len(mod['main'].attrs)}")

        def run_after_pass(self, mod, info):
            events.append(f"{len(mod['main'].attrs)})")

    with PassContext(instruments=[Recorder(), timer]):
        PIPELINE(MODULE)
    assert " ".join(events) == "all(0 basic(0 1) usual(1 2) 2)"
    assert set(timer.seconds) == {"all", "basic", "usual"}
    lines = timer.render().split("\n")
    assert [line.partition(":")[0] for line in lines] == ["all", "\tbasic", "\tusual"]
    assert lines[0].endswith("us] (100.00%; 100.00%)")


def test_the_module_after_each_pass_is_written_to_a_folder(tmp_path):
    for name in ("007_old.py", "mine.py"):
        (tmp_path / name).touch()
    with PassContext(instruments=[DumpIR(tmp_path, refresh=True)]):
        result = PIPELINE(MODULE)
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == ["000_basic.py", "001_usual.py", "002_all.py", "mine.py"]
    assert (tmp_path / "002_all.py").read_text() == result.script()


def test_a_context_ends_with_its_block_even_after_an_error():
    with PassContext(opt_level=1) as outer:
        with pytest.raises(KeyError), PassContext(opt_level=3):
            raise KeyError
        assert PassContext.current() is outer
    assert PassContext.current().opt_level == 2


def test_a_context_does_not_reach_a_thread_that_is_already_running():
    entered, seen = threading.Event(), []
    thread = threading.Thread(
        target=lambda: entered.wait(10) and seen.append(PassContext.current().opt_level)
    )
    thread.start()
    with PassContext(opt_level=0):
        entered.set()
        thread.join()
    assert seen == [2]
