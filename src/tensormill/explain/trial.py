"""The timing of a model, which a report can do without."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensormill.base.errors import TVMError, UnsupportedError
from tensormill.runtime.feeds import made_up_inputs, require_sizes_or_feeds
from tensormill.runtime.model import Model
from tensormill.runtime.model_profile import Profile, require_seconds
from tensormill.runtime.tensor_spec import TensorSpec

Feeds = Mapping[str, Any] | Callable[[Sequence[TensorSpec]], Mapping[str, Any]]


class Trial:
    """Inputs that the user gave must work. Made-up ones may fail, and so may a foreign target."""

    def __init__(
        self, feeds: Feeds | None, sizes: Mapping[str, int] | None, seconds: float | None
    ) -> None:
        if seconds is not None:
            require_seconds(seconds)
        require_sizes_or_feeds(sizes, feeds)
        self._given, self._sizes, self._seconds = feeds, sizes, seconds
        self.feeds: Mapping[str, Any] = {}
        self.profile: Profile | None = None
        self.failure: TVMError | None = None
        self.notes: list[str] = []

    def run(self, model: Model, shapes: Mapping[str, tuple[int, ...]] | None = None) -> None:
        given = self._given
        if given is None:
            self.feeds = made_up_inputs(model.inputs, shapes or {}, self._sizes)
        else:
            self.feeds = given(model.inputs) if callable(given) else given
        if self._seconds is None:
            self.notes.append("Not timed, as asked.")
            return
        try:
            self.profile = model.profile(self.feeds, self._seconds)
        except UnsupportedError as error:
            self._do_without(error, error.message)
        except TVMError as error:
            if given is not None:
                raise
            self._do_without(error, f"made-up inputs fail: {error.message}")
        else:
            shown = (f"{name} {list(getattr(x, 'shape', ()))}" for name, x in self.feeds.items())
            kind = "made-up inputs" if given is None else "inputs"
            self.notes.append(f"Timed on {kind}: {', '.join(shown) or 'none'}.")

    def _do_without(self, failure: TVMError, reason: str) -> None:
        self.failure = failure
        self.notes.append(f"Not timed: {reason}.")
