"""Our parsers and loaders, on mutated input: a result or a `TVMError`, and nothing else."""

import difflib
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

from fuzz.files.compiled import Descriptions, Libraries, Manifests, MillFiles
from fuzz.files.format import Format
from fuzz.files.onnx_models import OnnxFiles
from fuzz.files.saved import Parameters, SavedIr, TuningFiles
from fuzz.files.scripts import Scripts
from fuzz.files.targets import Targets
from fuzz.fuzzer import Fuzzer
from tensormill import TVMError

# With how many of a hundred cases each has.
FORMATS: dict[str, tuple[Format, int]] = {
    "script": (Scripts(), 22),
    "target": (Targets(), 10),
    "mill": (MillFiles(), 6),
    "mill manifest": (Manifests(), 10),
    "library": (Libraries(), 2),
    "library description": (Descriptions(), 6),
    "ir": (SavedIr(), 16),
    "tuning": (TuningFiles(), 12),
    "parameters": (Parameters(), 8),
    "onnx": (OnnxFiles(), 8),
}


@dataclass(frozen=True)
class Case:
    format: str
    original: int
    edits: tuple[int, ...]  # the seed of each

    def content(self) -> bytes:
        kind = FORMATS[self.format][0]
        content = kind.originals[self.original]
        for seed in self.edits:
            content = kind.edited(content, Random(seed))
        return content


class FileFuzzer(Fuzzer[Case]):
    campaign_size = 50_000
    hang_seconds = 60

    def generate(self, seed: int) -> Case:
        random = Random(seed)
        [name] = random.choices(list(FORMATS), [share for _, share in FORMATS.values()])
        kind = FORMATS[name][0]
        original = random.randrange(len(kind.originals))
        while True:
            count = random.choice((1, random.randint(1, kind.most_edits)))
            case = Case(name, original, tuple(random.getrandbits(32) for _ in range(count)))
            if case.content() != kind.originals[original]:
                return case

    def check(self, case: Case) -> str:
        kind, content = FORMATS[case.format][0], case.content()
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True) as heard:
            try:
                kind.use(content, case.original, Path(folder))
            except TVMError as error:
                str(error)  # a message is put together only when it is read
                return f"{case.format}: refused"
        return f"{case.format}: {'read with a warning' if heard else 'read'}"

    def smaller(self, case: Case) -> Iterator[Case]:
        for at in range(len(case.edits)) if len(case.edits) > 1 else ():
            yield replace(case, edits=case.edits[:at] + case.edits[at + 1 :])

    def show(self, case: Case) -> str:
        before, after = (_lines(each.content()) for each in (replace(case, edits=()), case))
        change = difflib.unified_diff(before, after, n=4, lineterm="")
        return "\n".join([f"{case.format}, original {case.original}", *list(change)[2:80]])


def _lines(content: bytes) -> list[str]:
    """JSON is cut at its commas, and spelled alike whoever wrote it."""
    if content.startswith(b"{"):
        content = content.replace(b" ", b"").replace(b",", b",\n")
    return [repr(line)[2:-1][:200] for line in content.split(b"\n")]


FUZZER = FileFuzzer()
