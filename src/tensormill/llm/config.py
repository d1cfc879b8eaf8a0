"""What `config.json` says of a model. A field that changes the result is followed, or refused."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from tensormill.llm.fields import Fields
from tensormill.llm.rotary import Rotary, read_rotary


class _Family(NamedTuple):
    architecture: str
    defaults: dict[str, Any]  # those of transformers, for fields that a file leaves out


_MISTRAL = {"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096}
_FAMILIES = {
    "llama": _Family("LlamaForCausalLM", {"max_position_embeddings": 2048}),
    "mistral": _Family("MistralForCausalLM", _MISTRAL),
    "ministral": _Family("MinistralForCausalLM", _MISTRAL),
    "qwen2": _Family(
        "Qwen2ForCausalLM",
        {"max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096},
    ),
}
_ACTIVATIONS = {
    "silu": "silu",
    "swish": "silu",
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}
_FULL, _SLIDING = "full_attention", "sliding_attention"
_ABSURD = 10_000  # of sizes that we spend memory on before the weights bear them out


@dataclass(frozen=True)
class Config:
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    windows: tuple[int | None, ...]  # for each layer, how many tokens a query sees, if not all
    rotary: Rotary
    rms_norm_eps: float
    activation: str
    qkv_bias: bool
    output_bias: bool
    mlp_bias: bool
    tie_word_embeddings: bool

    @staticmethod
    def parse(text: str) -> Config:
        given = Fields.parse(text)
        family = given.choice("model_type", _FAMILIES)
        fields = Fields(_FAMILIES[family].defaults | dict(given.values))
        _require_supported(fields)
        width, heads = fields.count("hidden_size"), fields.count("num_attention_heads")
        key_heads = fields.count("num_key_value_heads", heads)
        if heads % key_heads:
            raise fields.invalid("num_key_value_heads", f"a divisor of the {heads} attention heads")
        depth = fields.count("head_dim", width // heads, most=_ABSURD)
        if depth % 2:
            raise Fields({"head_dim": depth}).invalid("head_dim", "even")
        rotary = read_rotary(fields, depth, fields.count("max_position_embeddings"))
        has_bias = family == "llama" and fields.flag("attention_bias")
        return Config(
            vocab_size=fields.count("vocab_size"),
            hidden_size=width,
            intermediate_size=fields.count("intermediate_size"),
            num_attention_heads=heads,
            num_key_value_heads=key_heads,
            head_dim=depth,
            windows=_windows(fields, family, rotary.context_length),
            rotary=rotary,
            rms_norm_eps=fields.number("rms_norm_eps", 1e-6),
            activation=_ACTIVATIONS[fields.choice("hidden_act", _ACTIVATIONS, "silu")],
            qkv_bias=has_bias or family == "qwen2",
            output_bias=has_bias,
            mlp_bias=family == "llama" and fields.flag("mlp_bias"),
            tie_word_embeddings=fields.flag("tie_word_embeddings"),
        )


def _require_supported(fields: Fields) -> None:
    fields.choices("architectures", [family.architecture for family in _FAMILIES.values()])
    for name in ("quantization_config", "quantization"):  # the latter is MLX's
        if name in fields:
            raise fields.unsupported(name, "take the unquantized checkpoint, and quantize it here")
    for name, usual in (("rope_interleaved", False), ("is_causal", True)):
        if fields.flag(name, usual) != usual:
            raise fields.unsupported(name)
    for name in ("attention_chunk_size", "per_layer_config"):
        if fields.values.get(name):
            raise fields.unsupported(name)


def _windows(fields: Fields, family: str, context_length: int) -> tuple[int | None, ...]:
    layers = fields.count("num_hidden_layers", most=_ABSURD)
    is_used = "sliding_window" in fields and (
        family != "qwen2" or fields.flag("use_sliding_window")
    )
    size = fields.count("sliding_window") if is_used else context_length
    window = size if size < context_length else None
    if window and family == "llama":
        raise fields.unsupported("sliding_window", "a Llama has none; is model_type mistral?")
    if "layer_types" not in fields:
        first = fields.count("max_window_layers", 28, least=0) if family == "qwen2" else 0
        return tuple(window if layer >= first else None for layer in range(layers))
    kinds = fields.choices("layer_types", (_FULL, _SLIDING))
    if len(kinds) != layers:
        raise fields.invalid("layer_types", f"a list for {layers} layers")
    if _SLIDING in kinds and not is_used:
        raise fields.invalid("layer_types", f"all {_FULL}, as no sliding_window is in use")
    return tuple(window if kind == _SLIDING else None for kind in kinds)
