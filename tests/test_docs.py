"""The manual: its examples run and print what it shows, and its site builds."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support.manual import PAGES, ROOT, fences, run_examples

DOCS = ROOT / "docs"
NOT_PROGRAMS = {"json", "text", "toml"}
NEEDS = {
    "deploy.md": pytest.mark.toolchain,
    "pytorch.md": pytest.mark.torch,
    "targets.md": pytest.mark.gpu,
    "tour.md": pytest.mark.toolchain,
}
# These compile for several targets, which would take long with the demo network.
TAKE_A_SMALL_MODEL = {"deploy.md", "targets.md"}
SMALL_MODEL = """
    <ir_version: 10, opset_import: ["": 18]>
    small (float[batch, 3, 32, 32] image) => (float[batch, 10] scores) {
        at = Constant<value_ints = [0, 1, 2, 3, 5, 8, 13, 21, 34, 55]>()
        pixels = Flatten(image)
        scores = Gather<axis = 1>(pixels, at)
    }
"""


def page_name(page):
    return str(page.relative_to(ROOT)).removeprefix("docs/")


def with_examples():
    for page in PAGES:
        if any(fence.code for fence in fences(page.read_text())):
            yield pytest.param(page, marks=NEEDS.get(page.name, []))


@pytest.mark.parametrize("page", list(with_examples()), ids=page_name)
@pytest.mark.programs
def test_the_examples_run(page, tmp_path, monkeypatch):
    import onnx.parser
    from support.talkers import write_talking_checkpoint

    from tensormill.cli.demo_network import demo_network

    is_small = page.name in TAKE_A_SMALL_MODEL
    model = onnx.parser.parse_model(SMALL_MODEL) if is_small else demo_network()
    onnx.save(model, tmp_path / "model.onnx")
    # A folder goes before a name on the hub, and a tiny model is quick to compile.
    write_talking_checkpoint(tmp_path / "HuggingFaceTB" / "SmolLM2-135M-Instruct")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    run_examples(page.read_text(), tmp_path)


@pytest.mark.parametrize(
    ("text", "failure"),
    [
        ("```sh\necho one two\n```\n<!-- output -->\n```text\none ... six\n```\n", AssertionError),
        ("```sh\nfalse | cat\ntrue\n```\n", subprocess.CalledProcessError),
        ("```python\nx = 1\n```\n```python\nassert x == 2\n```\n", subprocess.CalledProcessError),
    ],
)
def test_a_wrong_example_fails(text, failure, tmp_path):
    with pytest.raises(failure):
        run_examples(text, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_no_example_is_passed_over(page):
    from tensormill.cli.app import app

    found = fences(page.read_text())
    assert 2 * len(found) == len(re.findall(r"^ *```", page.read_text(), re.M))
    for fence in found:
        assert fence.code or fence.is_output or fence.run_by or fence.language in NOT_PROGRAMS
        if fence.run_by:
            assert (ROOT / fence.run_by).is_file()
            for line in re.findall(r"(?:^|/)tensormill (.*)", fence.text, re.M):
                name, *words = shlex.split(line, comments=True)
                command = app.get_command(app.make_context("tensormill", [name]), name)
                command.make_context(name, words)


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/([^)#]+\.md)", (ROOT / "README.md").read_text())
    assert {page.name for page in DOCS.glob("*.md")} - set(listed) == set()


def test_the_contributors_map_names_real_places():
    table = re.search(r"^\| to add \|.*?\n\n", (DOCS / "contributing.md").read_text(), re.S | re.M)
    for row in table[0].strip().splitlines()[2:]:
        *sources, tests = re.findall(r"`(\w+/[\w/.]*)`", row)
        paths = [ROOT / "tests" / tests, *(ROOT / "src" / "tensormill" / x for x in sources)]
        assert [path for path in paths if not path.exists()] == []


def test_the_chart_shows_the_figures_of_the_table():
    section = (DOCS / "performance.md").read_text().split("(speed.svg)")[1].split("**geometric")[0]
    models, speeds = zip(*re.findall(r"^\| (\w+) \|.* (\S+×) \|", section, re.M))
    labels = re.findall(r">([^<]+)</text>", (DOCS / "speed.svg").read_text())
    assert tuple(labels[: len(models)]) == models
    assert tuple(label for label in labels if label.endswith("×")) == speeds


def test_the_manual_lists_the_supported_operators():
    from tensormill.frontend.onnx.node import CONVERTERS

    rows = re.findall(r"^\| (\S+) \|", (DOCS / "onnx.md").read_text(), re.M)
    assert sorted(set(CONVERTERS) - set(rows)) == []


@pytest.mark.programs
def test_the_site_builds_with_no_warning(tmp_path):
    """A link to no page or no heading is a warning, and so is a page outside the navigation."""
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    text = re.sub(r"<[^>]*>", "", (tmp_path / "api" / "kernels.html").read_text())
    assert "split(loop, factors," in text and "Turn loop into a nest" in text
    pages = (tmp_path / "api" / f"{name}.html" for name in ("operators", "models"))
    operators, models = (re.sub(r"<[^>]*>", "", page.read_text()) for page in pages)
    assert "take(x, indices, axis=None" in operators and "leakyrelu(" in operators
    assert "winograd_conv2d" not in operators and "measure(" not in models
