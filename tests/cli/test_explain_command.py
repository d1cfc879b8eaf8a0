import json
from pathlib import Path


def test_explain_writes_a_page_for_the_given_inputs(command):
    status, out, _ = command("explain m.onnx -o r.html -i in.npz --threads 1 --seconds 0 --json")
    record = json.loads(out)
    assert (status, record["calls"], record["notes"]) == (0, 1, ["Timed on inputs: x [2, 5]."])
    assert record["bytes"] == Path("r.html").stat().st_size


def test_explain_refuses_a_size_that_is_not_open(command):
    status, _, err = command("explain m.onnx --size bach=2 --no-run")
    assert status == 1
    assert "did you mean 'batch'" in err
    assert not Path("report.html").exists()


def test_inspect_draws_the_graph(command):
    assert command("inspect m.onnx --graph g.svg")[0] == 0
    assert "float32[batch, 5]" in Path("g.svg").read_text()
