"""Rotary embedding, and attention over a cache that is written in place."""

import numpy as np
import pytest
from support.gpus import RUNNING, require

import tensormill as tm
from tensormill import relax
from tensormill.base.errors import TVMError
from tensormill.frontend import nn


class Layer(nn.Module):
    def __init__(self, depth, window):
        self.frequencies, self.window = 1e4 ** -(np.arange(0, depth, 2) / depth), window

    def many(self, q, k, v, cache, position):
        angles = nn.rotary_angles(position, q.shape[0], self.frequencies)
        q, k = (nn.rotary_embedding(x, *angles) for x in (q, k))
        return nn.cached_attention(q, k, v, cache, position, window=self.window)

    one = many


def exported(heads, shared, depth, window=None):
    def spec(rows):
        q, k = (nn.spec.Tensor([rows, n, depth], "float32") for n in (heads, shared))
        cache = nn.spec.Tensor([2, shared, "capacity", depth], "float32")
        return {"q": q, "k": k, "v": k, "cache": cache, "position": nn.spec.Scalar()}

    return Layer(depth, window).export_tvm({"one": spec(1), "many": spec("n")})[0]


def expected(q, k, v, window):
    rows, heads, depth = q.shape
    angles = np.arange(rows)[:, None, None] * Layer(depth, None).frequencies
    turned = (
        (x[..., : depth // 2] + 1j * x[..., depth // 2 :]) * np.exp(1j * angles) for x in (q, k)
    )
    q, k = (np.concatenate([x.real, x.imag], -1) for x in turned)
    k, v = (np.repeat(x, heads // x.shape[1], 1) for x in (k, v))
    age = np.arange(rows)[:, None] - np.arange(rows)
    scores = np.einsum("qhd,khd->hqk", q, k) / np.sqrt(depth)
    weights = np.where((age >= 0) & (age < (window or rows)), np.exp(scores), 0)
    return np.einsum("hqk,khd->qhd", weights / weights.sum(-1, keepdims=True), v)


def check_in_chunks(heads, shared, depth, window, chunks, target="llvm", device=None):
    device = device or tm.cpu()
    vm = relax.VirtualMachine(relax.build(exported(heads, shared, depth, window), target), device)
    rng, total = np.random.default_rng(0), sum(chunks)
    q, k, v = (rng.standard_normal((total, n, depth), "float32") for n in (heads, shared, shared))
    cache = tm.runtime.tensor(np.full((2, shared, total + 3, depth), np.nan, "float32"), device)
    wanted, position = expected(q, k, v, window), 0
    for count in chunks:
        rows = slice(position, position + count)
        new = (tm.runtime.tensor(x[rows], device) for x in (q, k, v))
        got = vm["one" if count == 1 else "many"](*new, cache, position)
        np.testing.assert_allclose(got.numpy(), wanted[rows], atol=1e-4)
        position += count
    np.testing.assert_array_equal(cache.numpy()[1, :, :total], v.transpose(1, 0, 2))
    assert np.isnan(cache.numpy()[:, :, total:]).all()
    return vm


@pytest.mark.slow
@pytest.mark.parametrize(("heads", "shared", "depth", "window"), [(6, 2, 64, None), (2, 2, 12, 21)])
@pytest.mark.thinned
def test_chunks_give_what_one_pass_gives(heads, shared, depth, window):
    vm = check_in_chunks(heads, shared, depth, window, [1, 1, 5, 1, 70, 1, 33, 1, 200, 1])
    q, k = (np.zeros((2, n, depth), "float32") for n in (heads, shared))
    cache = tm.runtime.tensor(np.zeros((2, shared, 5, depth), "float32"))
    for position in (4, -1, 2**63 - 1):
        with pytest.raises(TVMError, match=f"cache of 5 rows cannot take 2 at position {position}"):
            vm["many"](q, k, k, cache, position)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", RUNNING)
@pytest.mark.slow
def test_a_gpu_keeps_the_cache(kind):
    check_in_chunks(6, 2, 16, 21, [1, 5, 1, 40, 1], kind, require(kind))


@pytest.mark.parametrize(
    ("key", "cache", "window", "problem"),
    [
        ([1, 2, 8], [2, 3, 9, 8], None, "heads of the key and of the cache must be equal"),
        ([2, 2, 8], [2, 2, 9, 8], None, "rows of the key and of the query must be equal"),
        ([1, 2, 8], [2, 9, 8], None, "the cache must have rank 4"),
        ([1, 3, 8], [2, 3, 9, 8], None, "4 heads of the query do not divide among 3"),
        ([1, 2, 8], [2, 2, 9, 8], 0, "a window has at least 1 row"),
    ],
)
def test_operands_that_do_not_fit_are_refused(key, cache, window, problem):
    class Attend(nn.Module):
        def forward(self, q, k, cache):
            return nn.cached_attention(q, k, k, cache, 3, window=window)

    shapes = {"q": [1, 4, 8], "k": key, "cache": cache}
    spec = {name: nn.spec.Tensor(shape, "float32") for name, shape in shapes.items()}
    with pytest.raises(TVMError, match=problem):
        Attend().export_tvm({"forward": spec})


def test_jit_passes_a_scalar():
    class Count(nn.Module):
        def forward(self, x, start):
            return x + nn.arange(start, start + 3, dtype="float32")

    spec = {"forward": {"x": nn.spec.Tensor([3], "float32"), "start": nn.spec.Scalar()}}
    assert Count().jit(spec)["forward"](np.ones(3, "float32"), 4).tolist() == [5, 6, 7]
