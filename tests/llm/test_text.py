import random

import pytest
from support.talkers import tokenizer_json

from tensormill.llm.text import Detokenizer, StopStrings
from tensormill.llm.vocabulary import Vocabulary


def pieces_of(sink, items):
    return [*map(sink.add, items), sink.finish()]


@pytest.mark.parametrize("kind", ["bytes", "pieces", "metaspace"])
def test_the_pieces_joined_are_the_decoding_of_the_whole(kind):
    vocabulary, draw = Vocabulary(tokenizer_json(kind), {}), random.Random(0)
    whole = vocabulary.tokenizer.decode
    words = ["€", "日本", "😀", " ", "  ", "\n", "the", " world", "<turn>", "\ufffd", "é"]
    for _ in range(400):
        tokens = vocabulary.encode("".join(draw.choices(words, k=6)))
        for _ in range(draw.randrange(4)):  # stray bytes, and ids that the tokenizer lacks
            at = draw.randrange(len(tokens))
            tokens[at : at + draw.randrange(2)] = [draw.randrange(340)]
        assert "".join(pieces_of(Detokenizer(vocabulary), tokens)) == whole(tokens)
        prompt = vocabulary.encode(draw.choice(["€ the", "hello", "the "]))
        continued = "".join(pieces_of(Detokenizer(vocabulary, prompt), tokens))
        assert whole(prompt) + continued == whole(prompt + tokens)


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_a_character_that_spans_tokens_comes_whole_and_soon(kind):
    vocabulary = Vocabulary(tokenizer_json(kind), {})
    tokens = vocabulary.encode("the 🦀 world")
    assert "\ufffd" in "".join(vocabulary.decode([token]) for token in tokens)
    *pieces, held = pieces_of(Detokenizer(vocabulary), tokens)
    assert ("".join(pieces), pieces[1], held) == ("the 🦀 world", "the", "")


def test_a_prompt_that_ends_in_bytes_does_not_spoil_the_answer():
    vocabulary = Vocabulary(tokenizer_json("pieces"), {})
    prompt, both = vocabulary.encode("🦀"), vocabulary.encode("🦀\n the")
    assert "".join(pieces_of(Detokenizer(vocabulary, prompt), both[len(prompt) :])) == "\n the"


def test_stop_strings_cut_alike_however_the_text_is_split():
    draw = random.Random(0)

    def word(most):
        return "".join(draw.choices("abc", k=draw.randint(1, most)))

    for _ in range(2000):
        stops, pieces = [word(5) for _ in range(draw.randrange(3))], [word(3) for _ in range(5)]
        expected = text = "".join(pieces)
        for end in reversed(range(len(text) + 1)):
            if found := list(filter(text[:end].endswith, stops)):
                expected = text[: end - max(map(len, found))]
        sink = StopStrings(stops)
        assert ("".join(pieces_of(sink, pieces)), sink.is_found) == (expected, expected != text)


def test_only_what_may_begin_a_stop_string_is_held():
    assert pieces_of(StopStrings(["STOP"]), ["a ST", "AR", "S"]) == ["a ", "STAR", "", "S"]
