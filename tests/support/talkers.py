"""Small tokenizers of both common kinds, and a stand-in for a compiled language model."""

import functools
import json
import zlib
from types import SimpleNamespace

import numpy as np
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from tokenizers.trainers import BpeTrainer

from support.checkpoints import write_checkpoint

SPECIAL = ["<unk>", "<s>", "</s>", "<turn>"]
BOS, EOS, TURN = 1, 2, 3
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
_CORPUS = ["the user and the assistant say hello to the world, one two three. STOP"] * 3


@functools.cache
def tokenizer_json(kind):
    """`bytes` is GPT-2's kind. `pieces` and `metaspace` are SentencePiece's, as Llama 2 has it."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=kind == "pieces"))
    if kind == "bytes":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = BpeTrainer(special_tokens=SPECIAL, initial_alphabet=alphabet, vocab_size=310)
        tokenizer.train_from_iterator([*_CORPUS, "€ € ₭ ₮ 日 本 😀 😁 😂"], trainer)
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        tokenizer.decoder = decoders.Metaspace()
        tokenizer.train_from_iterator(_CORPUS, BpeTrainer(special_tokens=SPECIAL, vocab_size=70))
    if kind == "pieces":
        tokenizer.pre_tokenizer = None
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
        steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
        tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", BOS)])
    content = json.loads(tokenizer.to_str())
    if kind == "pieces":
        vocab = content["model"]["vocab"]
        vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
    return json.dumps(content)


def text_files(kind="bytes", template=TEMPLATE, **others):
    """`others` are JSON files, by their stems."""
    config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    contents = {"tokenizer_config": config} | others
    files = {f"{stem}.json": json.dumps(content) for stem, content in contents.items()}
    return {"tokenizer.json": tokenizer_json(kind)} | files


def write_talking_checkpoint(folder):
    """A real model, with random weights."""
    write_checkpoint(folder, vocab_size=330, num_hidden_layers=1)
    for name, text in text_files().items():
        (folder / name).write_text(text)
    return folder


class Talker:
    """Has the face of `Decoder`. Its logits depend on every token that it holds.

    While its model has a `script`, it says that instead, a token a call.
    """

    def __init__(self, model):
        self.model, self.tokens = model, []

    def feed(self, tokens):
        self.tokens += tokens
        self.model.fed += len(tokens)
        assert len(self.tokens) <= self.model.context_length
        random = np.random.default_rng(zlib.crc32(repr(self.tokens).encode()))
        logits = random.standard_normal(self.model.vocab_size, "float32")
        logits[: len(SPECIAL)] = -100
        if self.model.script:
            if isinstance(said := self.model.script.pop(0), BaseException):
                raise said
            logits[said] = 100
        return logits

    def rewind(self, length):
        del self.tokens[length:]


def talking(files, context_length=400):
    """Has the face of `CompiledModel`, with a table that is longer than the tokenizer's."""
    return SimpleNamespace(
        files=files, vocab_size=330, context_length=context_length, script=[], fed=0
    )
