"""The examples of a page of the manual, as one program. docs/contributing.md gives the rules."""

import doctest
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]

_FENCE = re.compile(
    r"^(?:<!-- (?P<note>[^\n]*) -->\n+)?"
    r'```(?P<language>\w*)(?: title="(?P<file>[^"\n]+)")?\n(?P<text>.*?)^```\n',
    re.S | re.M,
)
_END = "\0the end of an example\0"


class Fence(NamedTuple):
    note: str
    language: str
    file: str
    text: str

    @property
    def is_output(self):
        return self.note == "output"

    @property
    def run_by(self):
        """The file that runs this elsewhere, since a test of the page could not."""
        return self.note.removeprefix("run by ") if self.note.startswith("run by ") else None

    @property
    def code(self):
        """The Python that does what the fence says, or None."""
        if self.is_output or self.run_by:
            return None
        if self.file:
            return f"__import__('pathlib').Path({self.file!r}).write_text({self.text!r})\n"
        if self.language == "sh":
            command = ["bash", "-euo", "pipefail", "-c", self.text]
            return f"__import__('subprocess').run({command!r}, check=True)\n"
        return self.text if self.language == "python" else None


def fences(text):
    return [Fence(**found.groupdict("")) for found in _FENCE.finditer(text)]


def run_examples(text, folder):
    """Run them in order in `folder`, and compare what each prints with the output after it."""
    steps, expected = [], {}
    for fence in fences(text):
        if fence.is_output:
            expected[len(steps) - 1] = fence.text
        elif fence.code:
            steps.append(fence.code + f"print({_END!r}, flush=True)\n")
    # The parser of TVMScript reads a function's source, so this must be a file.
    (folder / "page.py").write_text("".join(steps))
    printed = subprocess.check_output(
        [sys.executable, "page.py"], cwd=folder, stdin=subprocess.DEVNULL, encoding="utf-8"
    ).split(_END + "\n")
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    for at, output in expected.items():
        assert doctest.OutputChecker().check_output(output, printed[at], flags), (
            f"the page shows\n{output}\nbut the example prints\n{printed[at]}"
        )
