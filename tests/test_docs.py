"""Every Python example in the manual runs. The examples of one page share their variables."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NEEDS = {
    "deploy.md": pytest.mark.toolchain,
    "pytorch.md": pytest.mark.torch,
    "targets.md": pytest.mark.gpu,
}


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)


def marked(page):
    return pytest.param(page, marks=NEEDS.get(page.name, []))


@pytest.mark.parametrize(
    "page", list(map(marked, filter(examples, PAGES))), ids=lambda page: page.name
)
@pytest.mark.programs
def test_the_examples_run(page, tmp_path):
    import onnx
    from support.talkers import write_talking_checkpoint

    from tensormill.cli.demo_network import demo_network

    onnx.save(demo_network(), tmp_path / "model.onnx")
    # A folder goes before a name on the hub, and a tiny model is quick to compile.
    write_talking_checkpoint(tmp_path / "HuggingFaceTB" / "SmolLM2-135M-Instruct")
    (tmp_path / "page.py").write_text("\n".join(examples(page)))
    subprocess.run([sys.executable, "page.py"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"(`+).*?\1", "", page.read_text(), flags=re.S)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_manual_lists_the_supported_operators():
    from tensormill.frontend.onnx.node import CONVERTERS

    rows = re.findall(r"^\| (\S+) \|", (ROOT / "docs" / "onnx.md").read_text(), re.M)
    assert sorted(set(CONVERTERS) - set(rows)) == []
