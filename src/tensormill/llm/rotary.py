"""The frequencies of a rotary embedding, under each way of stretching it to a longer context.

Each step rounds to float32 as it does in training. The last bit of a frequency is worth 0.01 rad
at position 100,000.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tensormill.llm.fields import Fields

_ORIGINAL_LENGTH = "original_max_position_embeddings"


@dataclass(frozen=True)
class Rotary:
    frequencies: np.ndarray  # in radians a token, for each pair of a head's elements
    context_length: int
    scale: float = 1.0  # of the cosines and the sines


def read_rotary(config: Fields, head_dim: int, context_length: int) -> Rotary:
    """Older files have `rope_theta` and `rope_scaling`, and newer ones `rope_parameters`."""
    name = "rope_scaling" if config.values.get("rope_scaling") else "rope_parameters"
    own = config.object(name)
    if any(isinstance(value, dict) for value in own.values.values()):
        raise config.unsupported(name, "all layers must share one rotary embedding")
    for fields in (config, own):
        if fields.number("partial_rotary_factor", 1) != 1:
            raise fields.unsupported("partial_rotary_factor")
    holder = own if "rope_theta" in own else config
    if (theta := holder.number("rope_theta", 10000.0)) <= 1:
        raise holder.invalid("rope_theta", "above 1")
    original = (config if _ORIGINAL_LENGTH in config else own).count(
        _ORIGINAL_LENGTH, context_length
    )
    exponents = np.arange(0, head_dim, 2, dtype=np.float32) / head_dim
    periods = (np.float32(theta) ** exponents.astype(np.float64)).astype(np.float32)
    key = "type" if "type" in own and "rope_type" not in own else "rope_type"
    kind = own.choice(key, _SCALINGS, None if "factor" in own else "default")
    return _SCALINGS[kind](_Unscaled(theta, periods, original, context_length), own)


@dataclass(frozen=True)
class _Unscaled:
    theta: float
    periods: np.ndarray  # in tokens a radian
    original_length: int
    context_length: int


def _default(plain: _Unscaled, fields: Fields) -> Rotary:
    return Rotary(1 / plain.periods, plain.context_length)


def _linear(plain: _Unscaled, fields: Fields) -> Rotary:
    return Rotary(1 / plain.periods / fields.number("factor"), plain.context_length)


def _llama3(plain: _Unscaled, fields: Fields) -> Rotary:
    """A pair that turned seldom in the original context slows down, and a quick one does not."""
    factor, low, high = map(fields.number, ("factor", "low_freq_factor", "high_freq_factor"))
    if high < low:
        raise fields.invalid("high_freq_factor", f"at least low_freq_factor, {low}")
    frequencies = 1 / plain.periods
    turns = 1 / (1 / frequencies * math.tau) * plain.original_length
    kept = np.clip((turns - low) / (high - low), 0, 1) if high > low else np.float32(turns > low)
    return Rotary((1 - kept) * frequencies / factor + kept * frequencies, plain.context_length)


def _yarn(plain: _Unscaled, fields: Fields) -> Rotary:
    """Likewise, with a ramp over the pairs' numbers, and with sharper attention."""
    factor = fields.number("factor", plain.context_length / plain.original_length)
    pairs = len(plain.periods)

    def option(name: str) -> float | None:
        return fields.number(name) if fields.values.get(name) else None

    def pair_that_makes(turns: float) -> float:
        return pairs * math.log(plain.original_length / (turns * math.tau), plain.theta)

    def sharpness(weight: float = 1) -> float:
        return 0.1 * weight * math.log(max(factor, 1)) + 1

    low = pair_that_makes(option("beta_fast") or 32)
    high = pair_that_makes(option("beta_slow") or 1)
    if fields.flag("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, 2 * pairs - 1)
    kept = 1 - np.clip((np.arange(pairs, dtype=np.float32) - low) / (high - low or 0.001), 0, 1)
    frequencies = 1 / (factor * plain.periods) * (1 - kept) + 1 / plain.periods * kept
    above, below = option("mscale"), option("mscale_all_dim")
    scale = sharpness(above) / sharpness(below) if above and below else sharpness()
    # Qwen's users add the scaling, and leave max_position_embeddings as it was.
    length = max(plain.context_length, int(factor * plain.original_length))
    return Rotary(frequencies, length, fields.number("attention_factor", scale))


_SCALINGS: dict[str, Callable[[_Unscaled, Fields], Rotary]] = {
    "default": _default,
    "linear": _linear,
    "llama3": _llama3,
    "yarn": _yarn,
    "dynamic": _default,  # it changes nothing up to max_position_embeddings, where we stop
}
