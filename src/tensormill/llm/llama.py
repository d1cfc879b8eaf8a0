"""The Llama family, with the parameter names of Hugging Face's checkpoints.

Activations are float32, with a row for each token. A matrix may have any floating dtype.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from tensormill.frontend import nn
from tensormill.frontend.nn import Tensor, spec
from tensormill.llm.config import Config

Angles = tuple[Tensor, Tensor]  # cosines and sines
Linear = partial(nn.Linear, out_dtype="float32")

ACTIVATIONS: dict[str, Any] = {
    "silu": nn.silu,
    "relu": nn.relu,
    "gelu": nn.gelu,
    "gelu_tanh": partial(nn.gelu, approximate="tanh"),
}


def norm(config: Config) -> nn.RMSNorm:
    return nn.RMSNorm(config.hidden_size, -1, config.rms_norm_eps, bias=False, dtype="float32")


class Attention(nn.Module):
    def __init__(self, config: Config, window: int | None) -> None:
        width, self.depth, self.window = config.hidden_size, config.head_dim, window
        queries = config.num_attention_heads * self.depth
        keys = config.num_key_value_heads * self.depth
        self.q_proj = Linear(width, queries, config.qkv_bias)
        self.k_proj = Linear(width, keys, config.qkv_bias)
        self.v_proj = Linear(width, keys, config.qkv_bias)
        self.o_proj = Linear(queries, width, config.output_bias)

    def forward(self, x: Tensor, angles: Angles, cache: Tensor, position: int) -> Tensor:
        rows = x.shape[0]
        q, k, v = (
            project(x).reshape(rows, project.out_features // self.depth, self.depth)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        q, k = nn.rotary_embedding(q, *angles), nn.rotary_embedding(k, *angles)
        mixed = nn.cached_attention(q, k, v, cache, position, window=self.window)
        return self.o_proj(mixed.reshape(rows, self.o_proj.in_features))


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        self.gate_proj = Linear(config.hidden_size, config.intermediate_size, config.mlp_bias)
        self.up_proj = Linear(config.hidden_size, config.intermediate_size, config.mlp_bias)
        self.down_proj = Linear(config.intermediate_size, config.hidden_size, config.mlp_bias)
        self.activation = ACTIVATIONS[config.activation]

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(self.activation(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self, config: Config, window: int | None) -> None:
        self.input_layernorm = norm(config)
        self.self_attn = Attention(config, window)
        self.post_attention_layernorm = norm(config)
        self.mlp = FeedForward(config)

    def forward(self, x: Tensor, angles: Angles, cache: Tensor, position: int) -> Tensor:
        x += self.self_attn(self.input_layernorm(x), angles, cache, position)
        return x + self.mlp(self.post_attention_layernorm(x))


class Transformer(nn.Module):
    def __init__(self, config: Config) -> None:
        self.rotary = config.rotary
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(Layer(config, window) for window in config.windows)
        self.norm = norm(config)

    def forward(self, tokens: Tensor, position: int, caches: list[Tensor]) -> Tensor:
        x = self.embed_tokens(tokens).astype("float32")
        angles = nn.rotary_angles(position, x.shape[0], self.rotary.frequencies, self.rotary.scale)
        for layer, cache in zip(self.layers, caches):
            x = layer(x, angles, cache, position)
        return self.norm(x)


class Llama(nn.Module):
    """`tokens` follow the `position` tokens that `caches` hold, and are added to them."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.model = Transformer(config)
        self.lm_head = Linear(config.hidden_size, config.vocab_size, bias=False)
        if config.tie_word_embeddings:
            self.lm_head.weight = self.model.embed_tokens.weight

    def decode(self, tokens: Tensor, position: int, caches: list[Tensor]) -> Tensor:
        """The logits after one token."""
        return self.lm_head(self.model(tokens, position, caches))

    def prefill(self, tokens: Tensor, position: int, caches: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The logits after the last token, and the states from which `logits` gives them all."""
        states = self.model(tokens, position, caches)
        last = Tensor.from_scalar(states.shape[0] - 1, "int64").reshape(1)
        return self.lm_head(nn.take(states, last, axis=0)), states

    def logits(self, states: Tensor) -> Tensor:
        return self.lm_head(states)

    def get_default_spec(self) -> dict[str, Any]:
        config = self.config
        cache = spec.Tensor([2, config.num_key_value_heads, "capacity", config.head_dim], "float32")
        past = {"position": spec.Scalar(), "caches": [cache] * len(config.windows)}
        return {
            "decode": {"tokens": spec.Tensor([1], "int32"), **past},
            "prefill": {"tokens": spec.Tensor(["n"], "int32"), **past},
            "logits": {"states": spec.Tensor(["n", config.hidden_size], "float32")},
        }
