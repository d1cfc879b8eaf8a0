"""What quantizing a language model costs in perplexity, here and in llama.cpp."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from pydoc_data.topics import topics
from typing import TYPE_CHECKING

import numpy as np

from benchmarks import llama_cpp
from benchmarks.engines import OURS
from benchmarks.llm import WIDTHS, load
from benchmarks.report import print_header, print_row
from benchmarks.worker import Worker

if TYPE_CHECKING:
    from benchmarks.sections import Settings
    from tensormill.llm.decoder import Decoder

WINDOW, WINDOWS = 512, 8
_MOST_DIFFERENCE = 0.005  # between the two engines at 16 bits, where only rounding differs


def manual() -> str:
    """The pages of Python's `help`, with each paragraph on one line."""
    paragraphs = "\n\n".join(topics[name] for name in sorted(topics)).split("\n\n")
    return "\n\n".join(" ".join(each.split()) for each in paragraphs if each.strip())


def _decoder(quantize: str | None, threads: int) -> Decoder:
    from tensormill.llm.decoder import Decoder

    return Decoder(load(quantize, threads).compiled)


def _in_steps(decoder: Decoder, tokens: Sequence[int]) -> np.ndarray:
    return np.stack([decoder.feed([token]) for token in tokens])


def perplexity(
    decoder: Decoder, tokens: Sequence[int], window: int, one_at_a_time: bool = False
) -> float:
    """As `llama-perplexity` counts: in each window, the tokens after the one at its middle.

    One token at a time takes other kernels, those that generating uses.
    """
    score = partial(_in_steps, decoder) if one_at_a_time else decoder.score
    losses = []
    for start in range(0, len(tokens) - window + 1, window):
        middle, end = start + window // 2, start + window
        decoder.rewind(0)
        decoder.feed(tokens[start:middle])
        for logits, actual in zip(score(tokens[middle : end - 1]), tokens[middle + 1 : end]):
            shifted = logits.astype("float64") - logits.max()
            losses.append(np.log(np.exp(shifted).sum()) - shifted[actual])
    return math.exp(np.mean(losses))


def rises(settings: Settings) -> None:
    text = settings.folder / "manual.txt"
    text.write_text(manual(), "utf-8")
    tokens = llama_cpp.tokenize(text)[: WINDOWS * WINDOW]

    def ours(quantize: str | None, *ways: bool) -> list[float]:
        loader = partial(_decoder, quantize, settings.threads)
        with Worker(loader, cache=settings.folder / "cache") as worker:
            return [worker.call(perplexity, tokens, WINDOW, way) for way in ways]

    def theirs(kind: str) -> float:
        return llama_cpp.perplexity(kind, settings.threads, text, WINDOW, WINDOWS)

    columns = OURS, "its rise", "a token at a time", llama_cpp.NAME, "its rise", "must"
    print_header("Perplexity", "weights", *columns)
    (our_base,), their_base = ours(None, False), theirs("F16")
    print_row("16 bits", f"{our_base:.3f}", "", "", f"{their_base:.3f}", "", "")
    if not abs(our_base / their_base - 1) < _MOST_DIFFERENCE:
        raise SystemExit(f"{OURS} differs from {llama_cpp.NAME} at 16 bits")
    for width in WIDTHS[1:]:
        (batched, stepped), peer = ours(width.quantize, False, True), theirs(*width.kinds)
        our_rises = (f"{each / our_base - 1:+.2%}" for each in (batched, stepped))
        their_rise = f"{peer / their_base - 1:+.2%}"
        most = "+1%" if width.quantize == "q8" else their_rise
        print_row(width.label, f"{batched:.3f}", *our_rises, f"{peer:.3f}", their_rise, most)
