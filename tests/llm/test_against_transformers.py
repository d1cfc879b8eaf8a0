"""The architectures, and a real model, against `transformers` in float32."""

import json

import numpy as np
import pytest
from support.checkpoints import TINY
from support.hub import fetched

from tensormill.llm.config import Config
from tensormill.llm.decoder import Decoder
from tensormill.llm.opening import open_model

pytestmark = pytest.mark.models
slow = pytest.mark.slow

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"type": "yarn", "factor": 4.0}
ORIGINAL = "original_max_position_embeddings"
WINDOW = {"use_sliding_window": True, "sliding_window": 19}


def their_config(folder, fields):
    from transformers import AutoConfig

    (folder / "config.json").write_text(json.dumps(fields))
    return AutoConfig.from_pretrained(folder)


@pytest.mark.parametrize(
    ("dtype", "changes"),
    [
        pytest.param("float32", {"num_key_value_heads": None}, id="llama", marks=slow),
        pytest.param(
            "bfloat16",
            {"rope_scaling": LLAMA3 | {ORIGINAL: 64}, "rope_theta": 5e5, "head_dim": 24},
            id="llama3",
            marks=slow,
        ),
        pytest.param(
            "float16",
            {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu_pytorch_tanh"}
            | {"rope_scaling": {"type": "linear", "factor": 3.0}, "rms_norm_eps": 0.01},
            id="llama with biases",
            marks=slow,
        ),
        pytest.param(
            "bfloat16",
            {"model_type": "qwen2", "tie_word_embeddings": True, "max_window_layers": 1}
            | {"rope_scaling": YARN | {ORIGINAL: 128}, "vocab_size": 101, **WINDOW},
            id="qwen2",
        ),
        pytest.param(
            "float16",
            {"model_type": "mistral", "sliding_window": 33, "head_dim": 20, "hidden_act": "gelu"}
            | {"num_key_value_heads": 1, "intermediate_size": 50},
            id="mistral",
            marks=slow,
        ),
        pytest.param(
            "float32",
            {"model_type": "mistral", "layer_types": ["sliding_attention", "full_attention"]}
            | {"sliding_window": 1, "head_dim": 8, "hidden_act": "relu"},
            id="mistral with layer types",
            marks=slow,
        ),
    ],
)
def test_a_random_model(tmp_path, dtype, changes):
    import torch
    from transformers import AutoModelForCausalLM

    torch.manual_seed(0)
    theirs = AutoModelForCausalLM.from_config(their_config(tmp_path, TINY | changes))
    for name, param in theirs.named_parameters():
        torch.nn.init.normal_(param, mean="norm" in name, std=0.2)
    theirs.to(getattr(torch, dtype)).save_pretrained(tmp_path, max_shard_size="20KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    theirs = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    tokens = torch.randint(theirs.config.vocab_size, (300,))
    expected = theirs(tokens[None]).logits[0].detach().numpy()
    ours = Decoder(open_model(tmp_path))
    for end in (1, 2, 18, 19, 20, 21, 70, 71, 299, 300):
        logits = ours.feed(tokens[len(ours.tokens) : end].tolist())
        np.testing.assert_allclose(logits, expected[end - 1], atol=2e-4)
    ours.rewind(0)
    np.testing.assert_allclose(ours.score(tokens.tolist()), expected, atol=2e-4)


@pytest.mark.parametrize(
    ("theta", "depth"), [(1e4, 128), (1e5, 64), (5e5, 64), (5e5, 128), (1e6, 128), (1e6, 64)]
)
@pytest.mark.parametrize(
    "scaling",
    [
        None,
        {"type": "linear", "factor": 3.0},
        {"type": "dynamic", "factor": 2.0},
        LLAMA3 | {ORIGINAL: 8192},
        LLAMA3 | {ORIGINAL: 8192, "factor": 32.0},
        YARN | {ORIGINAL: 32768},
        YARN | {ORIGINAL: 32768, "truncate": False, "beta_fast": 16, "attention_factor": 0.9},
        YARN | {ORIGINAL: 4096, "factor": 32.0, "mscale": 0.7, "mscale_all_dim": 1.0},
    ],
)
def test_rotary_frequencies(tmp_path, scaling, theta, depth):
    from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

    fields = TINY | {"rope_scaling": scaling, "rope_theta": theta, "head_dim": depth}
    config = their_config(tmp_path, fields | {"max_position_embeddings": 131072})
    theirs = LlamaRotaryEmbedding(config)
    for text in ((tmp_path / "config.json").read_text(), config.to_json_string()):
        ours = Config.parse(text).rotary
        # That is 0.0001 rad at the last position, and asks for every bit of the quick pairs.
        np.testing.assert_allclose(ours.frequencies, theirs.inv_freq, 0, 1e-9, strict=True)
        assert ours.scale == pytest.approx(theirs.attention_scaling)


@pytest.fixture(scope="module")
def smol():
    import torch
    from huggingface_hub import snapshot_download
    from transformers import AutoModelForCausalLM, AutoTokenizer

    fetched(lambda: snapshot_download(SMOL, allow_patterns=["*.json", "model.safetensors"]))
    theirs = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    return open_model(SMOL), theirs, AutoTokenizer.from_pretrained(SMOL)


LEDGER = " ".join(f"On day {n} the mill ground {n * 37 % 101} sacks of rye." for n in range(1, 80))


@pytest.mark.parametrize(
    ("prompt", "least_length", "count"),
    [
        pytest.param("Say hello.", 1, 8, id="short", marks=slow),
        pytest.param("Explain how a rainbow forms.", 1, 64, id="prose", marks=slow),
        pytest.param(
            "Write a Python function that merges two lists.", 1, 64, id="code", marks=slow
        ),
        pytest.param("What is 17 * 23? Think step by step.", 1, 64, id="sums", marks=slow),
        pytest.param("Traduis « 你好, 世界 🌍 » en français.", 1, 64, id="unicode", marks=slow),
        pytest.param(f"{LEDGER} Sum up this ledger.", 1001, 64, id="long", marks=slow),
    ],
)
def test_greedy_output(smol, prompt, least_length, count):
    """No token stops either side."""
    import torch

    model, theirs, tokenizer = smol
    chat = [{"role": "user", "content": prompt}]
    tokens = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    assert len(tokens) >= least_length
    options = {"do_sample": False, "max_new_tokens": count, "eos_token_id": None}
    mask = torch.ones(1, len(tokens))  # or the end of a turn would be taken for padding
    expected = theirs.generate(torch.tensor([tokens]), attention_mask=mask, **options)[0].tolist()
    ours = Decoder(model)
    logits = ours.feed(tokens)
    for _ in range(count):
        logits = ours.feed([logits.argmax()])
    assert ours.tokens == expected
