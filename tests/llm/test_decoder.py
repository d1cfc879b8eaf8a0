"""A small Llama against NumPy: its cache of keys and values, its file, and the disk cache."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from support import gpus
from support.checkpoints import TINY, random_weights, reference_logits, write_checkpoint

import tensormill as tm
from tensormill.base import cache_folder
from tensormill.base.errors import TVMError
from tensormill.ir.transform import PassContext
from tensormill.llm import compile, decoder
from tensormill.llm.decoder import Decoder
from tensormill.llm.opening import is_language_model, open_model

TOKENS = np.random.default_rng(0).integers(TINY["vocab_size"], size=700)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_checkpoint(tmp_path_factory.mktemp("llama"))
    (folder / "chat_template.jinja").write_text("é {{ messages }}")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return open_model(folder)


@pytest.fixture(scope="module")
def expected():
    return reference_logits(random_weights(TINY), TOKENS)


def assert_feeds_right(sequence, expected, *ends):
    for end in ends:
        logits = sequence.feed(TOKENS[len(sequence.tokens) : end])
        np.testing.assert_allclose(logits, expected[end - 1], atol=1e-4)
        assert sequence.tokens == TOKENS[:end].tolist()


@pytest.mark.slow
def test_the_cache_grows_up_to_the_context_length(model, expected):
    sequence = Decoder(model)
    assert_feeds_right(sequence, expected, 1, 2, 9, 255, 256)
    assert sequence.capacity == 256
    assert_feeds_right(sequence, expected, 257, 699, 700)
    assert sequence.capacity == 700


def test_rewinding_and_scoring(model, expected):
    sequence, other = Decoder(model), Decoder(model)
    sequence.feed([*TOKENS[:20], 1, 2, 3])
    other.feed([4] * 30)
    sequence.rewind(20)
    np.testing.assert_allclose(sequence.score(TOKENS[20:400]), expected[20:400], atol=1e-4)
    sequence.rewind(0)
    assert_feeds_right(sequence, expected, 3)


def test_bad_tokens_change_nothing(model, expected):
    sequence = Decoder(model)
    sequence.feed(TOKENS[:5])
    for tokens, message in (
        ([1, 96], "token 96 is not among the model's 96"),
        ([-1], "token -1"),
        ([2**32], f"token {2**32}"),
        ([1.0], "list of integers"),
        ([], "at least one token"),
        ([0] * 696, "701 tokens are past the model's context length of 700"),
    ):
        with pytest.raises(TVMError, match=message):
            sequence.feed(tokens)
    for length in (-1, 6):
        with pytest.raises(TVMError, match=f"cannot rewind 5 tokens to {length}"):
            sequence.rewind(length)
    assert_feeds_right(sequence, expected, 6)


@pytest.mark.parametrize(("owner", "step"), [(decoder, "_copy_rows"), (Decoder, "_run")])
def test_an_interrupt_leaves_a_valid_cache(model, expected, monkeypatch, owner, step):
    sequence, original, calls = Decoder(model), getattr(owner, step), []
    sequence.feed(TOKENS[:10])

    def interrupted(*args):
        calls.append(args)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return original(*args)

    monkeypatch.setattr(owner, step, interrupted)
    with pytest.raises(KeyboardInterrupt):
        sequence.feed(TOKENS[10:600])
    assert_feeds_right(sequence, expected, len(sequence.tokens) + 1, 650)


def test_the_file(model, folder, expected, tmp_path):
    model.save(path := tmp_path / "llama.mill")
    saved = open_model(path)
    assert is_language_model(path)
    assert saved.files["chat_template.jinja"] == "é {{ messages }}"
    assert_feeds_right(Decoder(saved), expected, 7, 8)
    with pytest.raises(TVMError, match=r"is a language model\n.*tensormill generate"):
        tm.load_model(path)
    for given in (path, folder):
        with pytest.raises(TVMError, match="load_llm"):
            tm.compile_model(given)
    for options in ({"quantize": "q4"}, {"target": "cuda"}):
        with pytest.raises(TVMError, match="compiled already"):
            open_model(path, **options)
    tm.Model(model.module, [], []).save(path)
    assert not is_language_model(path)
    with pytest.raises(TVMError, match=r"not a language model\n.*tensormill run"):
        open_model(path)


def test_a_cached_model_runs_without_the_compiler(model, folder, expected):
    script = (
        "import sys\n"
        "from tensormill.llm import decoder, opening\n"
        f"print(decoder.Decoder(opening.open_model(sys.argv[1])).feed([{TOKENS[0]}]).argmax())\n"
        "assert not {'onnx', 'torch', 'transformers', 'tensormill.ir'} & set(sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, folder])
    assert int(output) == expected[0].argmax()


def test_whatever_changes_the_model_compiles_it_again(model, tmp_path, monkeypatch):
    compiles = []

    def pretend(*args):
        compiles.append(args)
        return replace(model, vocab_size=len(compiles))

    def build_number(**options):
        return open_model(tmp_path, **options).vocab_size

    monkeypatch.setattr(compile, "compile_checkpoint", pretend)
    weights = write_checkpoint(tmp_path) / "model.safetensors"
    assert build_number() == build_number() == 1
    (tmp_path / "tokenizer.json").write_text("new")
    assert (build_number(), open_model(tmp_path).files["tokenizer.json"]) == (1, "new")
    assert build_number(quantize="q8") == 2
    assert build_number(target="llvm -mtriple=riscv64-linux-gnu") == 3
    with PassContext(disabled_pass=["FuseOps"]):
        assert build_number() == 4
    assert build_number() == 1
    before = weights.stat()
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert build_number() == 5
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace("700", "800"))
    assert build_number() == 6
    newest = max(cache_folder.root().glob("language-models/*"), key=os.path.getmtime)
    newest.write_bytes(newest.read_bytes()[:-1])
    assert build_number() == build_number() == 7


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("kind", gpus.RUNNING)
def test_on_a_gpu(tmp_path, kind):
    gpus.require(kind)
    weights = random_weights(TINY | {"tie_word_embeddings": True}, dtype="bfloat16")
    folder = write_checkpoint(tmp_path / "llama", weights, tie_word_embeddings=True)
    open_model(folder, target=kind).save(tmp_path / "llama.mill")
    sequence = Decoder(open_model(tmp_path / "llama.mill"))
    assert sequence.model.module.device.type == kind
    once = sum(x.nbytes for x in (*weights.values(), weights["model.embed_tokens.weight"]))
    assert sequence.model.module.constants.nbytes < 1.05 * once
    assert_feeds_right(sequence, reference_logits(weights, TOKENS[:270]), 5, 6, 256, 257, 270)


@pytest.mark.slow
def test_compiling_for_another_cpu(folder, tmp_path):
    open_model(folder, target="llvm -mtriple=riscv64-linux-gnu").save(tmp_path / "llama.mill")
    with pytest.raises(TVMError, match="compiled for riscv64"):
        Decoder(open_model(tmp_path / "llama.mill"))
