"""Running a language model on token ids, with the keys and values of those that it has read."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator

import numpy as np

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.base.host import evict_llvm, map_in
from tensormill.base.surface import internal
from tensormill.llm.compiled import CompiledModel
from tensormill.runtime import Tensor, empty
from tensormill.runtime.allocation import placed
from tensormill.runtime.gpu.arrays import Array
from tensormill.runtime.graph_calls import GraphFunction, GraphProgram

# Tokens in one call: enough to pay for reading the weights, and few enough that the activations
# stay small and an interrupt is soon seen.
_CHUNK = 256
_CACHE_STEP = 256  # tokens; the cache starts with room for so many


@internal("capacity model")
class Decoder:
    """One sequence of tokens. Any number of decoders may share a model, each on its own thread.

    `tokens` are those that the cache holds, also after a call that was interrupted.
    """

    def __init__(self, model: CompiledModel) -> None:
        self.model = model
        self.tokens: list[int] = []
        graphs = GraphProgram(model.module)
        self._decode, self._prefill = graphs.function("decode"), graphs.function("prefill")
        self._logits, self._accelerator = graphs.function("logits"), graphs.accelerator
        evict_llvm()  # the code is linked now
        if graphs.accelerator is None:
            map_in(model.module.constants.ctypes.data, model.module.constants.nbytes)
        self.capacity = 0  # the tokens that the cache has room for
        self._caches: list[Tensor] = []

    def feed(self, tokens: Iterable[int]) -> np.ndarray:
        """Append `tokens`, and give the logits of the token that follows them."""
        for chunk in self._chunks(tokens):
            logits, *_ = self._run(self._decode if len(chunk) == 1 else self._prefill, chunk)
        return np.asarray(logits)[0]

    def score(self, tokens: Iterable[int]) -> np.ndarray:
        """`feed`, with a row of logits for what follows each of `tokens`."""
        rows = []
        for chunk in self._chunks(tokens):
            _, states = self._run(self._prefill, chunk)
            rows.append(np.asarray(self._logits(Tensor(states))))
        return np.concatenate(rows)

    def rewind(self, length: int) -> None:
        """Forget all but the first `length` tokens."""
        if not 0 <= length <= len(self.tokens):
            raise InvalidValueError(f"cannot rewind {len(self.tokens)} tokens to {length}")
        del self.tokens[length:]

    def _run(self, graph: GraphFunction, chunk: np.ndarray) -> list[Array]:
        """The weights push Python out of the caches, so that each step of it costs much here."""
        tokens = chunk if self._accelerator is None else placed(chunk, self._accelerator)
        return [each.array() for each in graph.call_flat([tokens, len(self.tokens), *self._caches])]

    def _chunks(self, tokens: Iterable[int]) -> Iterator[np.ndarray]:
        """Pieces of about one size. Each joins `self.tokens` once the caller has run it."""
        ids = self._checked(tokens)
        self._reserve(len(self.tokens) + len(ids))
        size = _divide_up(len(ids), _divide_up(len(ids), _CHUNK))
        for start in range(0, len(ids), size):
            chunk = ids[start : start + size]
            yield np.array(chunk, np.int32)
            self.tokens += chunk

    def _checked(self, tokens: Iterable[int]) -> list[int]:
        try:
            ids = list(map(operator.index, tokens))
        except TypeError as error:
            raise InvalidTypeError(f"tokens are a list of integers: {error}") from None
        if not ids:
            raise InvalidValueError("there must be at least one token to read")
        vocabulary, limit = self.model.vocab_size, self.model.context_length
        for token in (min(ids), max(ids)):
            if not 0 <= token < vocabulary:
                raise InvalidValueError(f"the token {token} is not among the model's {vocabulary}")
        if (length := len(self.tokens) + len(ids)) > limit:
            raise InvalidValueError(
                f"{length} tokens are past the model's context length of {limit}"
            )
        return ids

    def _reserve(self, length: int) -> None:
        """The layers move one by one, so that the memory never holds two caches."""
        if length <= self.capacity:
            return
        model, wanted = self.model, max(length, self.capacity * 3 // 2)
        capacity = min(_divide_up(wanted, _CACHE_STEP) * _CACHE_STEP, model.context_length)
        self.capacity = 0  # if this is interrupted, the next call starts it again
        for layer in range(model.layers):
            shape = 2, model.key_heads, capacity, model.head_dim
            cache = empty(shape, "float32", model.module.device)
            if self.tokens:
                _copy_rows(self._caches[layer], cache, len(self.tokens))
            self._caches[layer : layer + 1] = [cache]
        self.capacity = capacity


def _copy_rows(old: Tensor, new: Tensor, count: int) -> None:
    """Head by head, since a GPU copies only runs of memory."""
    halves, heads, _, depth = old.shape
    source, target = (each.memory.reshape((-1, depth)) for each in (old, new))
    for head in range(halves * heads):
        start, to = head * old.shape[2], head * new.shape[2]
        target[to : to + count] = source[start : start + count]


def _divide_up(count: int, size: int) -> int:
    return -(-count // size)
