"""What a cost model sees of a candidate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensormill import runtime
from tensormill.base.surface import internal
from tensormill.meta_schedule.candidate import MeasureCandidate
from tensormill.meta_schedule.sketch import Features
from tensormill.meta_schedule.utils import create_kind

if TYPE_CHECKING:
    from tensormill.meta_schedule.tune_context import TuneContext

__all__ = ["FeatureExtractor", "PerStoreFeature", "PyFeatureExtractor", "create"]


@internal("named_features")
class FeatureExtractor:
    def extract_from(
        self, context: TuneContext, candidates: Sequence[MeasureCandidate]
    ) -> list[Any]:
        """For each candidate, a tensor with any number of rows of features."""
        raise NotImplementedError(f"{type(self).__name__} must define extract_from")

    def named_features(
        self, context: TuneContext, candidates: Sequence[MeasureCandidate]
    ) -> list[Features]:
        """The sums of those rows."""
        tensors = self.extract_from(context, candidates)
        arrays = (each.numpy() if hasattr(each, "numpy") else each for each in tensors)
        sums = (np.atleast_2d(array).sum(axis=0) for array in arrays)
        return [{f"f{at}": float(value) for at, value in enumerate(row)} for row in sums]

    @staticmethod
    def create(kind: Any = "per-store-feature", *args: Any, **options: Any) -> FeatureExtractor:
        kinds = {"per-store-feature": PerStoreFeature}
        return create_kind(FeatureExtractor, kinds, kind, *args, **options)


class PyFeatureExtractor(FeatureExtractor):
    """The base of a user's own extractor. One that reads `candidate.sch` makes the search slow."""


class PerStoreFeature(FeatureExtractor):
    """The features that a candidate's sketch gives for its decisions, in one row.

    The arguments are hints for TVM's analysis of the lowered code, which is never made here.
    """

    def __init__(
        self,
        buffers_per_store: int = 5,
        arith_intensity_curve_num_samples: int = 10,
        cache_line_bytes: int = 64,
        extract_workload: bool = False,
    ) -> None:
        pass

    def named_features(
        self, context: TuneContext, candidates: Sequence[MeasureCandidate]
    ) -> list[Features]:
        return [candidate.features for candidate in candidates]

    def extract_from(
        self, context: TuneContext, candidates: Sequence[MeasureCandidate]
    ) -> list[Any]:
        rows = self.named_features(context, candidates)
        table = np.nan_to_num(as_table(rows, columns_of(rows)))
        return [runtime.tensor(row[None]) for row in table]


def columns_of(rows: Sequence[Features]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def as_table(rows: Sequence[Features], columns: Sequence[str]) -> np.ndarray:
    """With NaN where a row lacks a feature."""
    gaps = [np.nan] * len(columns)
    cells = [list(map(row.get, columns, gaps)) for row in rows]
    return np.clip(np.array(cells).reshape(len(rows), len(columns)), -1e30, 1e30).astype("float32")


create = FeatureExtractor.create
