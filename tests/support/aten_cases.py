"""Calls of PyTorch's operators, by family. Each takes the tensors that it names in `inputs`."""

import inspect
import math

import torch
import torch.nn.functional as F
from torch import fft, nn

aten = torch.ops.aten


def inputs():
    torch.manual_seed(0)
    return {
        "x": torch.randn(3, 5),
        "y": torch.randn(3, 5),
        "row": torch.randn(5),
        "unit": torch.rand(3, 5) * 0.9 + 0.05,
        "odd": torch.tensor([math.nan, math.inf, -math.inf, 0.0, 1e-8, -2.5, 0.5, 100.0]),
        "zero_d": torch.tensor(1.5, dtype=torch.float64),
        "half": torch.randn(3, 5).half(),
        "brain": torch.randn(3, 5).bfloat16(),
        "i": torch.randint(-9, 9, (3, 5)),
        "j": torch.randint(1, 4, (3, 5), dtype=torch.int32),
        "byte": torch.randint(0, 255, (3, 5), dtype=torch.uint8),
        "mask": torch.tensor([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 0, 1, 1]]).bool(),
        "at": torch.randint(0, 3, (3, 5)),
        "picks": torch.tensor([2, 0, 1]),
        "cube": torch.randn(2, 4, 6),
        "image": torch.randn(2, 4, 7, 9),
        "volume": torch.randn(1, 2, 4, 5, 6),
        "w": torch.randn(4, 2, 3, 3),
        "c": torch.rand(4) + 0.5,
        "q": torch.randn(2, 4, 3, 8),
        "k": torch.randn(2, 4, 5, 8),
    }


class Cases(nn.Module):
    """Many calls in one module, which returns their results by name."""

    def __init__(self, cases):
        super().__init__()
        self.cases = [(name, f, list(inspect.signature(f).parameters)) for name, f in cases.items()]

    def example(self):
        wanted = {name for _, _, names in self.cases for name in names}
        return {name: tensor for name, tensor in inputs().items() if name in wanted}

    def forward(self, given):
        results = {}
        for name, function, names in self.cases:
            result = function(*[given[each] for each in names])
            parts = result if isinstance(result, tuple | list) else [result]
            for at, part in enumerate(parts):
                results[f"{name}_{at}"] = part
        return results


def _assigned(tensor, index, value):
    tensor = tensor.clone()
    tensor[index] = value
    return tensor


def _each(names, tensor):
    return torch.stack([getattr(torch, name)(tensor) for name in names.split()])


ELEMENTWISE = {
    "functions": lambda unit: _each("exp log log2 log10 sqrt rsqrt erf tanh sigmoid", unit),
    "angles": lambda unit: _each("sin cos tan asin acos atan sinh cosh asinh atanh", unit),
    "edges": lambda odd: _each("abs neg sign floor ceil round trunc reciprocal relu", odd),
    "near_zero": lambda odd: torch.stack([odd.expm1() * 1e8, odd.log1p() * 1e8]),
    "classes": lambda odd: _each("isnan isinf isfinite logical_not", odd),
    "two": lambda x, y, unit: torch.atan2(x, y) + torch.hypot(x, y) + torch.acosh(unit + 1),
    "of_integers": lambda i, j: (i.sin(), i / j, i * 0.5, i.floor(), j**2 + 2**j),
    "promotion": lambda x, i, j, zero_d, half, byte: (
        x + zero_d, i + j, j * zero_d, half * x, byte + 3, j - byte, half * 1e5 * 1e-5,
    ),
    "bfloat16": lambda brain: F.gelu(brain * 3 + 1),
    "alpha": lambda x, row: torch.add(x, row, alpha=2) * torch.sub(x, 1, alpha=3) + (1 - x),
    "division": lambda i, j, x, unit: (
        torch.stack([i // j, i % j, i.fmod(-j), i.div(j, rounding_mode="trunc"), i % -4]),
        torch.stack([x // unit, x % unit, x.fmod(0.7), x.div(unit, rounding_mode="trunc")]),
    ),
    "powers": lambda unit, x: unit**x + unit**-2 + x**3 + unit**0.5 + unit**1.7,
    "comparisons": lambda x, i, j, mask: torch.stack(
        [x < i, i >= 0.5, i == j, j != 2, x <= 0, mask > (x > 0), mask == (i > 0)]
    ),
    "bits": lambda i, j: torch.stack([i & j, i | 3, i ^ j, ~i, i << 2, i >> j]),
    "truths": lambda mask, x, i: torch.stack(
        [mask + (x > 0), mask * (x > 0), ~mask, mask ^ (i > 0), mask & (i > 0),
         torch.logical_and(i, x), torch.logical_or(mask, i), torch.logical_xor(mask, i)]
    ),
    "limits": lambda x, y, i, odd: (
        x.clamp(-0.5, 0.5) + x.clamp(min=y) + torch.maximum(x, i) + torch.minimum(x, y),
        i.clamp(max=2.5), F.relu6(odd), odd.nan_to_num(),
        odd.fmax(odd.flip(0)), odd.fmin(odd.flip(0)),
    ),
    "choice": lambda mask, x, i: torch.where(mask, x, i) + x.masked_fill(mask, 2),
    "activations": lambda x, row: torch.stack(
        [F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.elu(x, 2), F.selu(x), F.mish(x),
         F.leaky_relu(x, 0.2), F.softplus(x, 2), F.hardswish(x), F.prelu(x, row), F.logsigmoid(x)]
    ),
    "casts": lambda x, i: ((x * 3).int(), x.bool(), i.to(torch.uint8), x.half()),
}  # fmt: skip

REDUCTIONS = {
    "sums": lambda x, j, mask: (x.sum(), j.sum(0), mask.sum(-1, keepdim=True), j.prod(1)),
    "means": lambda cube, half, zero_d: (cube.mean((0, 2)), half.mean(), zero_d.sum(0)),
    "extremes": lambda x, odd, mask: (x.amax(1), x.min(), odd.max(), mask.amax(0)),
    "places": lambda x, i: (*x.max(1), *i.min(0, keepdim=True), x.argmax(), i.argmin(1)),
    "any": lambda mask, i: (mask.any(1), mask.all(), i.any(0, keepdim=True)),
    "spread": lambda x: ((x + 1000).var(1), x.std(0, correction=0), *torch.var_mean(x)),
    "norms": lambda x: (x.norm(dim=1), x.logsumexp(0), F.normalize(x, 1)),
    "scans": lambda x, mask: (x.cumsum(1), mask.cumsum(0), x.cumprod(0)),
    "softmax": lambda x: (x.softmax(0), x.log_softmax(-1)),
    "sorts": lambda x, i: (*x.sort(descending=True), *i.sort(dim=0, stable=True), *x.topk(2)),
    "distances": lambda x, y: (torch.cdist(x, y, 3), F.pdist(x)),
    "losses": lambda x, picks: F.cross_entropy(x, picks),
}

SHAPES = {
    "resized": lambda x: (aten.resize(x + 1, [2, 4]), aten.resize(x + 1, [4, 5])[:3]),
    "views": lambda cube: (cube.transpose(0, 2).reshape(6, -1), cube[None].squeeze().flatten(1)),
    "expand": lambda row, x: (row.expand(2, -1) * 2, x.repeat(2, 1, 2), x.repeat_interleave(2, 1)),
    "slices": lambda cube: (cube[:, 1:-1, ::4], cube[-1, :, 2], cube[:, 9:], cube[..., -9:3]),
    "splits": lambda cube: (*cube.split(4, 2), *cube.unbind(0)),
    "joins": lambda x, i: (torch.cat([x, i, torch.zeros(0)], 1), x.flip(0, 1), x.roll(2, 1)),
    "windows": lambda cube: (
        cube.diagonal(1, 2, 1), cube.unfold(2, 3, 2), (cube + 1).as_strided((2, 3), (5, 2), 1),
    ),
    "diagonal": lambda x, row: x.diagonal_scatter(row[:2], -1) + x.diagonal_scatter(row[:3], 1),
    "making": lambda x: (
        torch.arange(1, 2, 0.3), torch.arange(9, 0, -2), torch.full_like(x, 2) + x.new_ones(5),
        torch.eye(3, 5) + x.triu(1) + torch.linspace(0, 1, 5),
    ),
    "pads": lambda image: (
        F.pad(image, (1, -2, 0, 3), value=2.0), F.pad(image, (1, 2, 2, 0), "reflect"),
        F.pad(image, (1, 2, 2, 0), "replicate"), F.pad(image, (1, 2, 2, 0), "circular"),
    ),
    "pixels": lambda image: (F.pixel_shuffle(image, 2), F.unfold(image, 2, stride=3)),
    "assigned": lambda x, row: (_assigned(x, 1, row), _assigned(x, (..., slice(1, 5, 2)), 7)),
}  # fmt: skip

INDEXING = {
    "takes": lambda x, at, picks: (
        F.embedding(at, x), x.index_select(1, picks), x.gather(1, at[:2]),
    ),
    "advanced": lambda image, picks: (
        image[:, picks], image[:, :, picks, -picks], image[:, picks[:, None], :, picks],
    ),
    "put": lambda image, picks, x, mask, row: (
        _assigned(image, (slice(None), picks, slice(None), picks), image[:, 0, :, 0]),
        _assigned(x, mask, 3.0), x.index_put((picks // 2,), row, accumulate=True),
        x.index_add(1, picks, x[:, :3]),
    ),
    "scatter": lambda x, y, at, picks: (
        x.scatter(1, picks[:, None], y), x.scatter(0, at, 2.0), x.scatter_add(1, at, y),
        x.scatter_reduce(1, at, y, "mean"), x.scatter_reduce(1, at, y, "amin", include_self=False),
    ),
    "masked": lambda x, y, mask: x.masked_scatter(mask, y),
    "one_hot": lambda at: F.one_hot(at, 4),
    "buckets": lambda x: torch.bucketize(x, torch.tensor([-1.0, 0.0, 0.5])),
    "bags": lambda x, at: [
        F.embedding_bag(at.flatten(), x, torch.tensor([0, 4, 4, 9]), mode=mode, padding_idx=1)
        for mode in ("mean", "max")
    ],
}  # fmt: skip

LAYERS = {
    "products": lambda x, y, row, cube: (
        F.linear(x, y, row[:3]), x @ row, cube @ cube.mT, torch.einsum("ij,kj->ki", x, y),
        torch.addmm(row, x.T, y, beta=2, alpha=0.5),
    ),
    "attention": lambda q, k, mask, x: (
        F.scaled_dot_product_attention(q, k, k, mask),
        F.scaled_dot_product_attention(q, k, k, x, scale=0.2),
        F.scaled_dot_product_attention(q, k[:, :2], k[:, 2:], is_causal=True, enable_gqa=True),
    ),
    "norms": lambda image, c, x, row: (
        *aten.native_layer_norm(x, [5], row, None, 1e-5), F.layer_norm(image, (7, 9)),
        F.rms_norm(x, (5,), row), F.group_norm(image, 2, c, -c), F.instance_norm(image, weight=c),
        F.batch_norm(image, -c, c, c * 2, c + 1),
    ),
    "convolutions": lambda image, w, c, cube, volume: (
        F.conv2d(image, w, c, (2, 1), 1, (1, 2), 2), F.conv_transpose2d(image, w, None, 2, 1, 1),
        F.conv1d(cube, w[..., 0], padding="same", groups=2), F.conv3d(volume, w[:, :, None]),
    ),
    "max_pools": lambda image, cube, volume: (
        *F.max_pool2d(image.round(), 3, 2, 1, ceil_mode=True, return_indices=True),
        F.max_pool1d(cube, 2), F.max_pool2d(cube, 2, 1, dilation=2), F.max_pool3d(volume, 2),
    ),
    "means": lambda image, cube, volume: (
        F.avg_pool2d(image, 2, 2, 1, True), F.avg_pool2d(image, 3, 2, 1, False, False),
        F.avg_pool2d(image, 2, ceil_mode=True, divisor_override=3), F.avg_pool3d(volume, 2),
        F.adaptive_avg_pool2d(image, (3, 4)), F.adaptive_avg_pool1d(cube, 4),
    ),
    "resizing": lambda image, cube: (
        F.interpolate(image, scale_factor=2.0), F.interpolate(image, scale_factor=(1.3, 0.6)),
        F.interpolate(image, (11, 4)), F.interpolate(image, scale_factor=1.5, mode="bilinear"),
        F.interpolate(image, (4, 1), mode="bilinear", align_corners=True),
        F.interpolate(image, (9, 5), mode="bicubic"), F.interpolate(cube, 9, mode="linear"),
        F.interpolate(image, (11, 4), mode="nearest-exact"),
    ),
    "sampling": lambda image, q: F.grid_sample(image, q[..., :2], align_corners=False),
}  # fmt: skip


def _real(*spectra):
    return [torch.view_as_real(z.resolve_conj()) for z in spectra]


def _round_trip(x):
    window = torch.hann_window(8)
    spectra = torch.stft(x.flatten(1), 8, 2, window=window, return_complex=True)
    louder = torch.polar(spectra.abs() + 1, spectra.real)
    return spectra.abs() ** 2, torch.istft(louder, 8, 2, window=window)


def _mixed_low_bins(x):
    spectra, kept = fft.rfft2(x), torch.zeros(3, 3, dtype=torch.complex64)
    kept[:2, :2] = torch.einsum("ij,jk->ik", spectra[:2, :2], spectra[1:, 1:])
    return fft.irfft2(kept, x.shape)


_TURNS = torch.tensor([1 + 2j, -1j, 3, 0.5 - 1j, 2j])

SIGNALS = {
    "from_reals": lambda x, cube: _real(
        fft.rfft(x, 8, norm="ortho"), fft.rfft2(cube, norm="forward"), fft.ihfft(x),
        fft.fftshift(fft.fft(x, 4, 0)),
    ),
    "between": lambda x, y: _real(fft.ifft(torch.complex(x, y), 4, norm="ortho")),
    "to_reals": lambda image: (
        fft.irfft(z := torch.complex(image, image.flip(0)), norm="forward"),
        fft.irfftn(z, (4, 5), (1, 2)), fft.hfft(z, 7, 1),
    ),
    "assigned": lambda x: _mixed_low_bins(x),
    "spectrogram": lambda cube: _round_trip(cube),
    "arithmetic": lambda x, y, row: (
        (z := torch.complex(x, y)).angle(), z.conj().imag, (z * 1e-30).abs() * 1e30, z.bool(),
        *_real(
            z * _TURNS.conj() + row - 2j, (1j * x).exp(), 2 / z, z * 1e25 / (_TURNS * 1e25),
            z @ z.mH, torch.cat([z, x]).sum(0), F.pad(z[:, 1:], (1, 2)), torch.where(x > 0, z, y),
        ),
    ),
    "rotary": lambda q: _real(torch.view_as_complex(q.unflatten(-1, (4, 2))) * _TURNS[:4]),
    "windows": lambda x: (
        torch.hamming_window(5), torch.hamming_window(1), torch.blackman_window(6, False),
        fft.fftfreq(5, 0.1), fft.fftfreq(4), fft.rfftfreq(6),
    ),
}  # fmt: skip


def _convolution_gradients(x, weight, *settings):
    grad = aten.convolution(x, weight, None, *settings).sin()
    return aten.convolution_backward(grad, x, weight, [grad.shape[1]], *settings, [True] * 3)


def _max_pool_gradient(x, *window):
    grad, places = aten.max_pool2d_with_indices(x, *window)
    return aten.max_pool2d_with_indices_backward(grad, x, *window, places)


def _mean_gradient(x, *window):
    return aten.avg_pool2d_backward(aten.avg_pool2d(x, *window), x, *window)


GRADIENTS = {
    "convolution": lambda image, w: _convolution_gradients(
        image, w, [3, 2], [1, 0], [1, 2], False, [0, 0], 2
    ),
    "transposed": lambda cube, w: _convolution_gradients(
        cube, w[..., 0], [2], [1], [3], True, [2], 2
    ),
    "max_pool": lambda image: _max_pool_gradient(image, [3, 3], [2, 1], [1, 1], [1, 1], True),
    "means": lambda image, cube: (
        _mean_gradient(image, [3, 2], [2, 2], [1, 1], True, False, None),
        _mean_gradient(image, [4, 4], [2, 2], [1, 1], True, True, None),
        _mean_gradient(cube, [3], [], [0], False, True, 5),
    ),
    "adaptive": lambda image: aten._adaptive_avg_pool2d_backward(image[..., :4, :].cos(), image),
    "enlarging": lambda image: aten._adaptive_avg_pool2d_backward(image, image[..., :3, :5]),
}  # fmt: skip

FAMILIES = {
    "signals": SIGNALS,
    "gradients": GRADIENTS,
    "elementwise": ELEMENTWISE,
    "reductions": REDUCTIONS,
    "shapes": SHAPES,
    "indexing": INDEXING,
    "layers": LAYERS,
}
