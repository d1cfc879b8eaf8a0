"""`torch.compile(backend="tensormill")`."""

import copy
import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from support.gpus import require
from torch import nn
from torch.testing import assert_close

from tensormill import TVMError
from tensormill.frontend.torch import FallbackWarning, region, relax_dynamo

pytestmark = [
    pytest.mark.torch,
    pytest.mark.filterwarnings("error::tensormill.frontend.torch.FallbackWarning"),
]


@pytest.fixture(autouse=True)
def builds(monkeypatch):
    """The graphs that have been built."""
    torch.compiler.reset()
    torch.manual_seed(0)
    built, build = [], region.build
    monkeypatch.setattr(region, "build", lambda mod, **o: built.append(mod) or build(mod, **o))
    return built


def compiled(function, **options):
    return torch.compile(function, backend="tensormill", fullgraph=True, **options)


def network():
    return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.GELU()).eval()


@pytest.mark.gpu
@torch.no_grad()
def test_tensors_go_to_a_gpu_and_come_back():
    def function(x, y):
        return (x.T + y * x.shape[0]).relu()

    fast = compiled(function, dynamic=True, options={"target": require("opencl").type})
    for x in torch.randn(3, 4), torch.randn(5, 2):
        assert_close(fast(x, x[:, 0]), function(x, x[:, 0]))


@pytest.mark.parametrize(("freeze", "count"), [(False, 1), (True, 4)])
@torch.no_grad()
def test_instances_and_new_weights(freeze, count, builds):
    x, models = torch.randn(2, 4), [network(), network()]
    fast = [compiled(model, options={"freeze": freeze}) for model in models]

    def check():
        for ours, model in zip(fast * 2, models * 2):
            assert_close(ours(x), model(x))

    check()
    models[0].load_state_dict(network().state_dict())
    check()
    models[1][0].weight.data = torch.randn(3, 4)
    check()
    assert len(builds) == count
    assert len(builds[0]["main"].params) == (1 if freeze else 7)


@torch.no_grad()
def test_frozen_weights_change_without_a_new_version():
    x, model = torch.randn(5, 4), network()
    fast, weight = compiled(model, options={"freeze": True}), model[0].weight
    weight.grad = torch.ones_like(weight)
    optimiser = torch.optim.Adam([weight], lr=0.1, fused=True)
    fast(x)
    for change in (lambda: model.train()(x), optimiser.step, lambda: weight.data.mul_(2)):
        change()
        model.eval()
        assert_close(fast(x), model(x))


@torch.no_grad()
def test_a_frozen_build_does_not_outlive_its_weights(builds):
    x, fast = torch.randn(2, 4), compiled(F.linear, options={"freeze": True})
    for _ in range(3):
        weight = nn.Parameter(torch.randn(3, 4))
        assert_close(fast(x, weight), F.linear(x, weight))
        gone = weakref.ref(weight)
        del weight
        gc.collect()
    assert gone() is None and len(builds) == 3


@pytest.mark.parametrize("freeze", [False, True])
def test_gradients(freeze, builds):
    model, x = network().train(), torch.randn(5, 4, requires_grad=True)
    twin, y = copy.deepcopy(model), x.detach().requires_grad_()
    compiled(model, options={"freeze": freeze})(x).mul_(2).square().sum().backward()
    twin(y).mul(2).square().sum().backward()
    assert builds
    assert_close(x.grad, y.grad)
    assert_close([p.grad for p in model.parameters()], [p.grad for p in twin.parameters()])
    assert_close(model.state_dict(), twin.state_dict())


def test_open_sizes_share_a_build(builds):
    def function(x, count, factor):
        flat = torch.cat([x, x[1:]]).flatten()
        return flat.softmax(0) * factor + count, x.shape[0] + count

    fast = compiled(function, dynamic=True)
    for rows, count in ((3, 2), (6, 7), (4, -5)):
        x = torch.randn(rows, 5)
        assert_close(fast(x, count, rows / 2), function(x, count, rows / 2))
    assert len(builds) == 1


def test_other_operators_stay_in_pytorch(builds):
    def function(x):
        y = torch.rand(3) * 0 + x.tanh().t()
        return torch.fft.rfft(y.erfinv() + y).abs().sum(0) * 2, y

    x = torch.randn(3, 4)
    with pytest.warns(FallbackWarning, match=r"(?s)aten\.erfinv.*fft.*aten\.rand"):
        assert_close(compiled(function)(x), function(x))
    assert len(builds) > 1


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True)
def test_sizes_that_depend_on_data():
    def function(x):
        return (x * 2)[x > 0].exp() * x.sum().item()

    with pytest.warns(FallbackWarning, match="depend on data"):
        fast = compiled(function)
        for x in (torch.randn(6), -torch.ones(6)):
            assert_close(fast(x), function(x))


def test_mutation_aliases_and_strides():
    def function(x, image, gaps):
        x[0].add_(1)
        y = x * 2
        return x.t(), y, y[1:, ::2], y.expand(2, -1, -1), x * 2, x.clone(), image.relu(), gaps + 1

    image = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    x, gaps = torch.randn(3, 4), torch.randn(4, 6).bfloat16()[1:, ::2]
    twin = x.clone()
    actual, expected = compiled(function)(x, image, gaps), function(twin, image, gaps)
    assert_close((x, actual), (twin, expected), check_stride=True)
    for results in (actual, expected):
        for number, result in enumerate(results):
            result[0].fill_(number) if number != 3 else None
    assert_close((x, actual), (twin, expected))


@torch.inference_mode()
def test_layers_stay_whole(builds):
    lstm, x = nn.LSTM(4, 4, 2, bidirectional=True), torch.randn(40, 2, 4)

    def function(x):
        y = lstm(x)[0].transpose(0, 1)[None]
        return F.scaled_dot_product_attention(y, y, y, is_causal=True)

    assert_close(compiled(function)(x), function(x))
    (text,) = (mod.script() for mod in builds)
    assert text.count("R.nn.recurrence") == 2 and text.count("R.nn.softmax") == 1


def test_a_recurrent_layer_that_needs_gradients():
    lstm, x = nn.LSTM(3, 4), torch.randn(3, 2, 3, requires_grad=True)
    with pytest.warns(FallbackWarning, match="no_grad"):
        actual, expected = (torch.autograd.grad(f(x)[0].sum(), x) for f in (compiled(lstm), lstm))
    assert_close(actual, expected)


@torch.no_grad()
def test_the_fast_paths_of_transformer_layers():
    first, second = (
        nn.TransformerEncoderLayer(8, 2, 4, activation=name, batch_first=True, norm_first=is_first)
        for name, is_first in (("relu", False), ("gelu", True))
    )
    for weight in (*first.eval().parameters(), *second.eval().parameters()):
        weight.normal_(std=0.5)

    def function(x, padding, future):
        y = second(first(x, src_key_padding_mask=padding), future, padding)
        return first.self_attn(y, y, y), second.self_attn(x, x, x, need_weights=False)

    given = torch.randn(2, 3, 8), torch.eye(3).bool()[1:], torch.ones(3, 3).triu(1).bool()
    assert_close(compiled(function)(*given), function(*given))


def test_a_tensor_that_is_negated_lazily():
    x = torch.tensor([1 + 2j]).conj().imag
    assert_close(compiled(lambda x: x + 1)(x), x + 1)


def test_an_index_is_negative_only_in_a_subscript():
    def function(x, a, b, c, d, e):
        rows = F.embedding(a, x) + x.index_select(0, b) + x[c]
        return rows, x[0].gather(0, d), x[0].scatter(0, e, 1.0)

    x, fast = torch.randn(3, 2), compiled(function)
    for negative in range(5):
        indices = [torch.tensor([0, -1 if at == negative else 1]) for at in range(5)]
        if negative == 2:
            assert_close(fast(x, *indices), function(x, *indices))
        else:
            with pytest.raises(TVMError, match="index -1 is out of range"):
                fast(x, *indices)


def test_empty_tensors_and_scalars():
    def function(empty, scalar):
        return empty + scalar, empty.sum() + scalar

    given = torch.zeros(0, 3), torch.tensor(2.0)
    assert_close(compiled(function)(*given), function(*given))


@torch.no_grad()
def test_tensors_that_are_not_aligned():
    def shifted(tensor):
        memory = bytearray(b"x" + tensor.numpy().tobytes())
        return torch.frombuffer(memory, dtype=tensor.dtype, offset=1).view(tensor.shape)

    x, weight = shifted(torch.randn(2, 4)), nn.Parameter(shifted(torch.randn(3, 4)))
    row, fast = weight.detach()[0], compiled(F.linear)
    for _ in range(2):
        assert_close(fast(x, weight), F.linear(x, weight))
        row += 1
    assert_close(weight[0], row)


def test_the_threads_are_those_of_pytorch(monkeypatch):
    counts, module, before = [], region.Module, torch.get_num_threads()
    monkeypatch.setattr(region, "Module", lambda *args: counts.append(args[-1]) or module(*args))
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            compiled(torch.exp)(torch.ones(3))
    finally:
        torch.set_num_threads(before)
    assert counts == [1, 3]


def test_relax_dynamo_and_options():
    x = torch.randn(3)
    assert_close(torch.compile(lambda x: x * x, backend=relax_dynamo("zero"))(x), x * x)
    with pytest.raises(RuntimeError, match="did you mean 'freeze'"):
        compiled(lambda x: x + 1, options={"freez": True})(x)


@pytest.mark.parametrize("needs_gradients", [False, True])
def test_random_numbers_follow_the_seed(builds, needs_gradients):
    def function(x):
        torch.rand(5)  # even a draw that is not used moves the generator on
        noise = torch.randn_like(x) + torch.rand(4) + x.sigmoid().bernoulli()
        return F.dropout(x.tanh() + noise, 0.5)[torch.randperm(3)] * 2

    x, results = torch.randn(3, 4, requires_grad=needs_gradients), []
    with pytest.warns(FallbackWarning, match="manual_seed"):
        for each in (compiled(function), function):
            torch.manual_seed(1)
            results.append(each(x))
    assert_close(*results)
    assert builds


def test_a_branch_stays_in_pytorch(builds):
    def function(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 2,)) + 1

    with pytest.warns(FallbackWarning, match="cond"):
        fast = compiled(function)
        for x in (torch.ones(3), -torch.ones(3)):
            assert_close(fast(x), (torch.sin if x[0] > 0 else torch.cos)(x * 2) + 1)
    assert builds
