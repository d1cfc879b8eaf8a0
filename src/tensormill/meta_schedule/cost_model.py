"""Models that guess the speed of a candidate from those that were measured."""

from __future__ import annotations

import json
import math
import statistics
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensormill.base.errors import FileError
from tensormill.base.extras import import_extra, install_command, is_installed, require_extra
from tensormill.base.files import PathLike, writing
from tensormill.base.surface import internal
from tensormill.meta_schedule.candidate import MeasureCandidate
from tensormill.meta_schedule.feature_extractor import FeatureExtractor, as_table, columns_of
from tensormill.meta_schedule.runner import RunnerResult
from tensormill.meta_schedule.sketch import Features
from tensormill.meta_schedule.utils import create_kind, require_count
from tensormill.schedule.database import TuningWarning

if TYPE_CHECKING:
    from tensormill.meta_schedule.tune_context import TuneContext

__all__ = ["CostModel", "PyCostModel", "RandomModel", "XGBConfig", "XGBModel", "create"]

_TREES = 40
_HOPELESS = 50  # times slower than the best
_BORROWED_SAMPLES, _BORROWED_WEIGHT = 256, 0.2  # of other kernels, which have the same sketches
_IS_OWN = "same kernel"


def seconds_of(result: RunnerResult) -> float:
    """The mean of its times, or infinity for a failure."""
    if result.error_msg or not result.run_secs:
        return math.inf
    return max(statistics.fmean(map(float, result.run_secs)), 1e-12)


@internal("is_ready")
class CostModel:
    def update(
        self,
        context: TuneContext,
        candidates: Sequence[MeasureCandidate],
        results: Sequence[RunnerResult],
    ) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def predict(self, context: TuneContext, candidates: Sequence[MeasureCandidate]) -> np.ndarray:
        """A score for each candidate: the higher, the faster."""
        raise NotImplementedError(f"{type(self).__name__} must define predict")

    def is_ready(self, context: TuneContext) -> bool:
        """Whether it has seen enough to be asked about this kernel."""
        return True

    def load(self, path: PathLike) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define load")

    def save(self, path: PathLike) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define save")

    @staticmethod
    def create(kind: Any = "xgb", *args: Any, **options: Any) -> CostModel | None:
        """None for "none"; and, with a warning, for "xgb" where XGBoost is not installed."""
        if kind == "xgb" and not is_installed("xgboost"):
            remedy = install_command("xgboost")
            text = f"XGBoost is not installed, so the search has no cost model: {remedy}"
            warnings.warn(text, TuningWarning, stacklevel=2)
            return None
        if kind in ("none", None):
            return None
        kinds: dict[str, Any] = {"xgb": XGBModel, "random": RandomModel}
        return create_kind(CostModel, kinds, kind, *args, **options)


class PyCostModel(CostModel):
    """The base of a user's own model. It is asked about a thousand candidates in each round."""


class RandomModel(CostModel):
    """Scores that mean nothing, to compare a model with. Without a seed it takes the task's."""

    def __init__(
        self,
        *,
        seed: int | None = None,
        path: PathLike | None = None,
        max_range: float = 100,
        num_tuning_cores: int | None = None,
    ) -> None:
        self.max_range = max_range
        self._rng = None if seed is None else np.random.default_rng(seed)
        if path is not None:
            self.load(path)

    def update(self, *_: Any, **__: Any) -> None:
        pass

    def predict(self, context: TuneContext, candidates: Sequence[MeasureCandidate]) -> np.ndarray:
        self._rng = self._rng or np.random.default_rng(context.rand_state)
        return self._rng.random(len(candidates)) * self.max_range

    def load(self, path: PathLike) -> None:
        self._rng = np.random.default_rng()
        self._rng.bit_generator.state = _read(path, "random")

    def save(self, path: PathLike) -> None:
        self._rng = self._rng or np.random.default_rng()
        _write(path, "random", self._rng.bit_generator.state)


class XGBConfig(NamedTuple):
    """XGBoost's parameters. The data are few, so the trees are small and one thread is enough."""

    max_depth: int = 3
    gamma: float = 0.0
    min_child_weight: float = 0.0
    eta: float = 0.25
    seed: int = 43
    nthread: int | None = None
    tree_method: str = "exact"

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"nthread": self.nthread or 1}


class _Sample(NamedTuple):
    sketch: str
    features: Features
    speed: float  # runs in a second; 0 for a failure


class XGBModel(CostModel):
    """Boosted trees that score a candidate by its speed, relative to the best one's.

    They are fitted for one kernel at a time, and lean on what other kernels found in the same
    sketches. All but the first three arguments, and `tree_method`, are hints.
    """

    def __init__(
        self,
        *,
        extractor: Any = "per-store-feature",
        config: XGBConfig = XGBConfig(),  # noqa: B008
        num_warmup_samples: int = 12,
        early_stopping_rounds: int = 50,
        verbose_eval: int = 25,
        average_peak_n: int = 32,
        adaptive_training: bool = True,
        num_tuning_cores: int | None = None,
        tree_method: str | None = None,
    ) -> None:
        require_extra("xgboost", "an XGBModel")
        require_count("num_warmup_samples", num_warmup_samples, least=0)
        self.extractor = FeatureExtractor.create(extractor)
        self.config = config._replace(tree_method=tree_method or config.tree_method)
        self.num_warmup_samples = num_warmup_samples
        self._samples: dict[str, list[_Sample]] = {}
        self._fitted: dict[str, tuple[Any, list[str]]] = {}

    @property
    def data_size(self) -> int:
        return sum(map(len, self._samples.values()))

    def update(
        self,
        context: TuneContext,
        candidates: Sequence[MeasureCandidate],
        results: Sequence[RunnerResult],
    ) -> None:
        rows = self.extractor.named_features(context, candidates)
        self._samples.setdefault(context.workload.key, []).extend(
            _Sample(each.sketch.name if each.sketch else "", row, 1 / seconds_of(result))
            for each, row, result in zip(candidates, rows, results, strict=True)
            if each.sketch is None or each.decisions  # a lone schedule says nothing of others
        )
        self._fitted.clear()

    def is_ready(self, context: TuneContext) -> bool:
        samples, _ = self._lessons(context.workload.key)
        return len(samples) >= max(self.num_warmup_samples, 1)

    def predict(self, context: TuneContext, candidates: Sequence[MeasureCandidate]) -> np.ndarray:
        key = context.workload.key
        if key not in self._fitted:
            if not (candidates and self.is_ready(context)):
                return np.array([candidate.prior for candidate in candidates], "float64")
            self._fitted[key] = self._fit(key)
        booster, columns = self._fitted[key]
        table = as_table(self.extractor.named_features(context, candidates), columns)
        table[:, -1] = 1
        return booster.inplace_predict(table).astype("float64")

    def _lessons(self, key: str) -> tuple[list[_Sample], int]:
        """What to learn from, with speeds relative to the best; and how many are the kernel's."""
        own = _relative(self._samples.get(key, []))
        sketches = {sample.sketch for sample in own}
        others = (_relative(samples) for other, samples in self._samples.items() if other != key)
        borrowed = [each for samples in others for each in samples if each.sketch in sketches]
        step = math.ceil(len(borrowed) / _BORROWED_SAMPLES) or 1
        return own + borrowed[::step], len(own)

    def _fit(self, key: str) -> tuple[Any, list[str]]:
        xgboost = import_extra("xgboost", "an XGBModel")  # half a second; a short run never pays it

        samples, own = self._lessons(key)
        rows = [sample.features for sample in samples]
        columns = [*columns_of(rows), _IS_OWN]
        table, is_own = as_table(rows, columns), np.arange(len(rows)) < own
        table[:, -1] = is_own
        # Faults multiply, so their logarithms add up, as trees do. The hopeless all score 0.
        speeds = np.array([max(sample.speed, 1 / _HOPELESS) for sample in samples])
        scores = 1 + np.log(speeds) / math.log(_HOPELESS)
        # An error among the fast matters more than one among the slow.
        weights = (0.25 + scores) * np.where(is_own, 1, _BORROWED_WEIGHT)
        # Trees that see different parts of so few data give scores with fewer ties.
        spread = {"subsample": 0.8, "colsample_bylevel": 0.5, "verbosity": 0}
        data = xgboost.DMatrix(table, scores, weight=weights, nthread=1)
        return xgboost.train(spread | self.config.to_dict(), data, _TREES), columns

    def load(self, path: PathLike) -> None:
        saved = _read(path, "xgb")
        self._samples = {key: [_Sample(*each) for each in rows] for key, rows in saved.items()}
        self._fitted.clear()

    def save(self, path: PathLike) -> None:
        """As the JSON of its samples, from which the trees follow."""
        _write(path, "xgb", self._samples)


def _relative(samples: Sequence[_Sample]) -> list[_Sample]:
    best = max((sample.speed for sample in samples), default=0)
    return [_Sample(each.sketch, each.features, each.speed / best) for each in samples if best]


def _write(path: PathLike, kind: str, content: Any) -> None:
    with writing(path) as file:
        file.write(json.dumps({f"{kind} cost model": content}, default=float).encode())


def _read(path: PathLike, kind: str) -> Any:
    try:
        return json.loads(Path(path).read_bytes())[f"{kind} cost model"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise FileError(f"{path} does not hold a saved {kind} cost model: {error}") from None


create = CostModel.create
