"""A speed-up over time, drawn in characters or as SVG. Each value holds until the next."""

from __future__ import annotations

import bisect
from collections.abc import Sequence

History = Sequence[tuple[float, float]]  # seconds, and the speed-up then

_CAPTION = "speed-up: estimated during the search, and measured at the end"
_EIGHTHS = " ▁▂▃▄▅▆▇█"
_LEAST_RANGE = 0.02  # so that noise is not blown up to fill the picture


def _top(history: History) -> float:
    return max(1 + _LEAST_RANGE, *(value for _, value in history))


def plot_as_text(history: History, width: int = 60, height: int = 6) -> list[str]:
    times, top = [seconds for seconds, _ in history], _top(history)
    moments = [*(times[-1] * at / width for at in range(1, width)), times[-1]]
    values = [history[max(bisect.bisect(times, moment) - 1, 0)][1] for moment in moments]
    levels = [round((value - 1) / (top - 1) * height * 8) for value in values]
    lines = [_CAPTION]
    for row in reversed(range(height)):
        label = f"{top:.3f}×" if row == height - 1 else ""
        bars = "".join(_EIGHTHS[min(max(level - 8 * row, 0), 8)] for level in levels)
        lines.append(f"{label:>8} │{bars}".rstrip())
    return [*lines, f"{'1.000×':>8} └{'─' * width}", f"{'':10}0{times[-1]:{width - 3}.0f} s"]


def plot_as_svg(history: History) -> str:
    (end, last), top = history[-1], _top(history)

    def y(value: float) -> float:
        return round(260 - 220 * (max(value, 1) - 1) / (top - 1), 1)

    steps = "".join(f"H{70 + 540 * at / (end or 1):.1f}V{y(value)}" for at, value in history)
    return f"""\
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 300" font-family="sans-serif">
<rect width="640" height="300" fill="white"/>
<text x="70" y="22">{_CAPTION}</text>
<path d="M70 40V260H610" fill="none" stroke="gray"/>
<path d="M70 260{steps}" fill="none" stroke="teal" stroke-width="2"/>
<circle cx="610" cy="{y(last)}" r="4" fill="teal"/>
<g text-anchor="end">
<text x="62" y="45">{top:.3f}×</text>
<text x="62" y="265">1.000×</text>
<text x="610" y="282">{end:.0f} s: {last:.3f}×</text>
</g>
</svg>
"""
