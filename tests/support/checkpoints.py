"""Small language models with random weights, in Hugging Face's layout."""

import json

import ml_dtypes  # noqa: F401, it teaches NumPy the name "bfloat16"
import numpy as np
from safetensors.numpy import save_file

TINY = {
    "model_type": "llama",
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 700,
}


def random_weights(config, seed=0, dtype="float32"):
    """Those of a Llama without biases."""
    width, inner, vocabulary = (config[f"{x}_size"] for x in ("hidden", "intermediate", "vocab"))
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, width),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes = {"model.embed_tokens": (vocabulary, width), "model.norm": (width,)}
    for at in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{at}.{name}": shape for name, shape in layer.items()}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head"] = (vocabulary, width)
    rng = np.random.default_rng(seed)
    return {
        f"{name}.weight": rng.normal(len(shape) == 1, shape[-1] ** -0.5, shape).astype(dtype)
        for name, shape in shapes.items()
    }


def write_checkpoint(folder, weights=None, **changes):
    config = TINY | changes
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(random_weights(config) if weights is None else weights, folder / "model.safetensors")
    return folder


def reference_logits(weights, tokens, config=TINY):
    """A Llama in NumPy's float64, without a cache."""
    heads, count = config["num_attention_heads"], len(tokens)
    depth = config["hidden_size"] // heads
    turns = np.exp(1j * np.arange(count)[:, None] * 1e4 ** -(np.arange(0, depth, 2) / depth))

    def weight(name):
        return weights[f"{name}.weight"].astype("float64")

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight(name)

    def split(x):
        x = x.reshape(count, -1, depth).transpose(1, 0, 2)
        return x.repeat(heads // len(x), 0)

    def turned(x):
        return (x[..., : depth // 2] + 1j * x[..., depth // 2 :]) * turns

    x = weight("model.embed_tokens")[tokens]
    for layer in (f"model.layers.{at}." for at in range(config["num_hidden_layers"])):
        y = norm(x, layer + "input_layernorm")
        q, k, v = (split(y @ weight(f"{layer}self_attn.{name}_proj").T) for name in "qkv")
        shares = np.tril(np.exp((turned(q) @ turned(k).conj().mT).real / depth**0.5))
        mixed = (shares @ v / shares.sum(-1, keepdims=True)).transpose(1, 0, 2)
        x = x + mixed.reshape(count, -1) @ weight(layer + "self_attn.o_proj").T
        y = norm(x, layer + "post_attention_layernorm")
        gate, up = (y @ weight(f"{layer}mlp.{name}_proj").T for name in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weight(layer + "mlp.down_proj").T
    head = "lm_head" if "lm_head.weight" in weights else "model.embed_tokens"
    return norm(x, "model.norm") @ weight(head).T
