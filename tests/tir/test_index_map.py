import itertools

import numpy as np
import pytest

import tensormill
from tensormill.base.errors import TVMError
from tensormill.ir import substitute
from tensormill.tir import IndexMap, Var, op
from tensormill.tir.arith import Analyzer


def numbers(expressions):
    return tuple(expression.value for expression in expressions)


@pytest.mark.parametrize(
    ("function", "shape", "mapped"),
    [
        (lambda i: (i // 4, i % 4), (16,), (4, 4)),
        (lambda i: (i // 4, i % 4), (14,), (4, 4)),
        (lambda i: (i // 4, i % 4), (3,), (1, 4)),
        (lambda i: ((i + 5) // 4, (i + 5) % 4), (6,), (3, 4)),
        (lambda i: (i // 8, i // 2 % 4, i % 2), (13,), (2, 4, 2)),
        (lambda i: (i * 3 + 1,), (4,), (11,)),
        (lambda i: (6 - i,), (7,), (7,)),
        (lambda i, j: (j * 5 + i,), (3, 4), (18,)),
        (lambda i, j: (i + j, j), (3, 4), (6, 4)),
        (lambda i, j: ((i * 5 + j) // 4, (i * 5 + j) % 4), (3, 5), (4, 4)),
    ],
)
def test_the_inverse_undoes_the_map_and_knows_the_padding(function, shape, mapped):
    index_map = IndexMap.from_func(function)
    assert numbers(index_map.map_shape(shape)) == mapped
    sources = {function(*point): point for point in itertools.product(*map(range, shape))}
    inverse, is_padding = index_map.non_surjective_inverse(shape)
    for place in itertools.product(*map(range, mapped)):
        values = {var: op.const(at, var.dtype) for var, at in zip(inverse.initial_indices, place)}
        assert Analyzer().simplify(substitute(is_padding, values)).value == (place not in sources)
        if place in sources:
            assert numbers(inverse.map_indices(place)) == sources[place]
            assert numbers(index_map.map_indices(sources[place])) == place


def test_inverse_needs_a_map_onto_a_box():
    tiles = IndexMap.from_func(lambda i: [i // 4, i % 4])
    assert tiles.inverse([16]).is_equivalent_to(IndexMap.from_func(lambda a, b: b + a * 4))
    assert not tiles.inverse([16]).is_equivalent_to(IndexMap.from_func(lambda a, b: a + b * 4))
    assert tiles.inverse([Var("n") * 4]).is_equivalent_to(tiles.inverse([16]))
    with pytest.raises(TVMError, match="leaves padding"):
        tiles.inverse([14])
    with pytest.raises(TVMError, match="cannot be inverted"):
        IndexMap.from_func(lambda i: i // 2).inverse([4])


def test_a_function_of_any_number_of_indices_needs_ndim():
    def reverse(*indices):
        return indices[::-1]

    assert numbers(IndexMap.from_func(reverse, ndim=3).map_shape([2, 3, 4])) == (4, 3, 2)
    with pytest.raises(TVMError, match="needs ndim"):
        IndexMap.from_func(reverse)
    with pytest.raises(TVMError, match="must return integers"):
        IndexMap.from_func(lambda i: [i * 0.5])


def test_map_tensor_moves_the_elements_and_pads_with_zeros():
    source = np.arange(1, 11, dtype="float32").reshape(2, 5)
    index_map = IndexMap.from_func(lambda i, j: (j // 2, i, j % 2))
    expected = np.pad(source, [(0, 0), (0, 1)]).reshape(2, 3, 2).transpose(1, 0, 2)
    np.testing.assert_array_equal(index_map.map_tensor(source), expected)
    moved = index_map.map_tensor(tensormill.runtime.tensor(source))
    np.testing.assert_array_equal(moved.numpy(), expected)
    with pytest.raises(TVMError, match="two elements"):
        IndexMap.from_func(lambda i, j: i + j).map_tensor(source)
