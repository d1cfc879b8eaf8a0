"""A checkpoint that cannot run is refused by name, before anything is compiled."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from support.checkpoints import TINY, random_weights, write_checkpoint

from tensormill.base.errors import TVMError
from tensormill.llm import compile, hub
from tensormill.llm.checkpoint import INDEX, WEIGHTS, Checkpoint
from tensormill.llm.config import Config
from tensormill.llm.opening import is_language_model, open_model
from tensormill.llm.weights import load_llama

UP = "model.layers.1.mlp.up_proj.weight"
EMBEDDING = "model.embed_tokens.weight"


@pytest.fixture(autouse=True)
def no_compile(monkeypatch):
    monkeypatch.setattr(compile, "export", lambda model: pytest.fail("the compile has begun"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, 'model_type is "gpt2", which is not supported'),
        ({"model_type": None}, "model_type is missing"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "ForSequenceClassification"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config.*awq"),
        ({"hidden_act": "mish"}, 'hidden_act is "mish"'),
        ({"hidden_size": "32"}, 'hidden_size must be a whole number.*"32"'),
        ({"num_attention_heads": 0}, "num_attention_heads must be"),
        ({"num_key_value_heads": 3}, "num_key_value_heads must be a divisor"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers must be"),
        ({"head_dim": 7}, "head_dim must be even"),
        ({"rms_norm_eps": float("nan")}, "rms_norm_eps must be a positive number"),
        ({"mlp_bias": "no"}, "mlp_bias must be true or false"),
        ({"rope_interleaved": True}, "rope_interleaved is true"),
        ({"rope_theta": 1}, "rope_theta must be above 1"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ({"rope_scaling": {"type": "longrope"}}, 'rope_scaling.type is "longrope"'),
        ({"rope_scaling": {"factor": 2}}, "rope_scaling.rope_type is missing"),
        ({"rope_scaling": "linear"}, "rope_scaling must be an object"),
        ({"rope_parameters": {"rope_type": "linear"}}, "rope_parameters.factor is missing"),
        ({"rope_parameters": {"full_attention": {}}}, "all layers must share"),
        ({"sliding_window": 16}, "sliding_window is 16"),
        ({"layer_types": ["full_attention", "linear_attention"]}, 'layer_types is "linear_att'),
        ({"layer_types": ["full_attention"]}, "a list for 2 layers"),
        ({"layer_types": ["sliding_attention"] * 2}, "no sliding_window is in use"),
    ],
)
def test_a_field_is_refused_by_name(tmp_path, changes, message):
    with pytest.raises(TVMError, match=message) as raised:
        open_model(write_checkpoint(tmp_path, random_weights(TINY), **changes))
    assert raised.value.at == tmp_path / "config.json"


@pytest.mark.parametrize(
    ("changes", "windows"),
    [
        ({"model_type": "mistral", "max_position_embeddings": 9000}, (4096, 4096)),
        ({"model_type": "mistral", "sliding_window": None}, (None, None)),
        ({"model_type": "qwen2", "sliding_window": 5, "max_window_layers": 0}, (None, None)),
        ({"sliding_window": 700}, (None, None)),
    ],
)
def test_windows(changes, windows):
    assert Config.parse(json.dumps(TINY | changes)).windows == windows


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (None, f"lacks the weight '{UP}'"),
        (np.zeros((32, 64), "float32"), rf"'{UP}' has the shape \(32, 64\).*for \(64, 32\)"),
        (np.zeros((64, 32), "int8"), f"'{UP}' has the dtype I8"),
    ],
)
def test_a_weight_is_refused_by_name(tmp_path, weight, message):
    weights = {
        name: x for name, x in (random_weights(TINY) | {UP: weight}).items() if x is not None
    }
    with pytest.raises(TVMError, match=message):
        open_model(write_checkpoint(tmp_path, weights))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (WEIGHTS, lambda old: old[:-1], "not a safetensors file, or it is cut off"),
        (WEIGHTS, lambda old: b"", "is empty"),
        (WEIGHTS, lambda old: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (WEIGHTS, None, "weights are read from model.safetensors"),
        ("config.json", lambda old: old[:-1], "not JSON"),
        ("config.json", lambda old: b"[]", "must hold a JSON object"),
        ("config.json", lambda old: b"\xff", "not UTF-8"),
        ("config.json", None, "has no config.json"),
    ],
)
def test_a_damaged_file(tmp_path, name, damage, message):
    path = write_checkpoint(tmp_path) / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(TVMError, match=message):
        open_model(tmp_path)


@pytest.mark.parametrize(
    ("places", "message"),
    [
        ({}, "weight_map must be an object that gives"),
        ({UP: 1}, "must be the name of a file"),
        ({UP: "../a"}, "must be the name of a file in the model's folder"),
        ({UP: "a", EMBEDDING: "absent"}, "cannot read .*absent"),
        ({UP: "a", EMBEDDING: "b"}, f"'{UP}' is in both"),
    ],
)
def test_a_bad_index(tmp_path, places, message):
    (write_checkpoint(tmp_path) / WEIGHTS).rename(tmp_path / "a")
    save_file({UP: np.zeros((64, 32), "float32")}, tmp_path / "b")
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": places}))
    with pytest.raises(TVMError, match=message):
        open_model(tmp_path)


def test_matrices_keep_their_dtypes_and_an_unused_weight_is_named(tmp_path):
    weights = random_weights(TINY, dtype=ml_dtypes.bfloat16)
    weights |= {UP: weights[UP].astype("float16"), "extra": np.zeros(1, "int64")}
    weights["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.zeros(4, "float32")
    with pytest.warns(UserWarning, match="no use for the weight 'extra'$"):
        model = load_llama(Checkpoint(write_checkpoint(tmp_path, weights)))
    for name, param in model.named_parameters():
        assert param.dtype == (weights[name].dtype.name if param.ndim == 2 else "float32")
        np.testing.assert_array_equal(param.data.numpy(), weights[name])


@pytest.mark.parametrize("held", ["embedding", "head", "both alike", "both unlike"])
def test_tied_embeddings(tmp_path, held):
    weights = random_weights(TINY)
    if held == "both alike":
        weights["lm_head.weight"] = weights[EMBEDDING].copy()
    weights.pop({"embedding": "lm_head.weight", "head": EMBEDDING}.get(held), None)
    model = load_llama(Checkpoint(write_checkpoint(tmp_path, weights, tie_word_embeddings=True)))
    assert (model.lm_head.weight is model.model.embed_tokens.weight) == (held != "both unlike")


def test_what_names_a_model(tmp_path):
    assert all(map(is_language_model, (tmp_path, "owner/Model-1.5", "hf:owner/model")))
    assert not any(map(is_language_model, ("a/b.onnx", "hf:a/b/c.onnx", "./a", "a", __file__)))
    for model, message in (("gpt2", "no file or folder gpt2"), (__file__, "not a .mill file")):
        with pytest.raises(TVMError, match=message):
            open_model(model)
    with pytest.raises(TVMError, match="quantize is q8 or q4, not 'q3'"):
        open_model(tmp_path, quantize="q3")


def test_the_hub_is_asked_only_for_what_its_cache_lacks(tmp_path, monkeypatch):
    repository, asked = tmp_path / "models--owner--model", []
    snapshot = write_checkpoint(repository / "snapshots" / "abc")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("abc")

    def download(name, allow_patterns):
        asked.append(WEIGHTS in allow_patterns)
        for file in ("tokenizer.json", "tokenizer_config.json"):
            (snapshot / file).write_text("{}")
        return snapshot

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert hub.fetch("owner/model") == hub.fetch("owner/model") == Checkpoint(snapshot)
    assert asked == [False, True]
    write_checkpoint(snapshot, model_type="gpt2")
    with pytest.raises(TVMError, match="gpt2"):
        hub.fetch("owner/other")
    assert asked == [False, True, False]
