"""The Python API, over a stand-in whose every answer depends on all that its cache holds."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.talkers import BOS, EOS, TURN, Talker, talking, text_files

import tensormill as tm
from tensormill.llm import ContextLengthWarning, LanguageModel, language_model


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    monkeypatch.setattr(language_model, "Decoder", Talker)


def model_of(*args, context=400, **files):
    return LanguageModel(talking(text_files(*args, **files), context))


def ids(model, text):
    return model.tokenizer.encode(text, add_special_tokens=False).ids


def saying(model, text):
    model.compiled.script = ids(model, text)
    return model


def fresh(prompt, **options):
    return model_of().generate(prompt, max_tokens=12, **options).read()


def test_an_answer_streams_until_its_stop_token():
    model = saying(model_of(), "hello world</s>never")
    stream = model.generate("one", system="two")
    assert model.compiled.fed == 0
    *first, last = stream
    assert ("".join(first), last, stream.answer.text) == ("hello", " world", "hello world")
    answer = stream.answer
    assert (answer.ending, answer.tokens) == ("stop_token", ids(model, "hello world</s>"))
    rendered = "<s><turn>system\ntwo</s><turn>user\none</s><turn>assistant\n"
    assert answer.prompt_tokens == ids(model, rendered)


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"generation_config": {"eos_token_id": [9, TURN]}}, {}),
        ({"config": {"eos_token_id": TURN}}, {}),
        ({"tokenizer_config": {"eos_token": {"content": "<turn>"}}}, {}),
        ({"special_tokens_map": {"eos_token": "<turn>"}}, {}),
        ({}, {"stop_tokens": np.array([9, TURN])}),
        ({}, {"stop": "<turn>"}),
    ],
)
def test_each_source_of_stop_tokens_counts(files, options):
    model = saying(model_of(**files), "one<turn>two</s>")
    assert model.generate("hello", **options).read() == "one"


def test_stop_tokens_can_be_turned_off():
    stream = saying(model_of(), "one</s>two").generate("hello", stop_tokens=[], max_tokens=9)
    assert (stream.read()[:6], stream.answer.ending) == ("onetwo", "max_tokens")


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
@pytest.mark.parametrize(("stop", "text"), [("o 🦀 t", "one tw"), ("\n", "one two 🦀 three")])
def test_a_stop_string_may_span_tokens(kind, stop, text):
    stream = saying(model_of(kind), "one two 🦀 three\n</s>").generate("hello", stop=["onf", stop])
    assert ("".join(stream), stream.answer.ending) == (text, "stop_string")


@pytest.mark.parametrize("prompt", ["hello", "<s>hello"])
def test_raw_text_is_continued_with_one_bos_and_its_space(prompt):
    for model, raw in ((model_of("pieces"), True), (model_of("pieces", None), False)):
        stream = saying(model, "world</s>").generate(prompt, raw=raw)
        assert stream.read() == " world"
        assert stream.answer.prompt_tokens == [BOS, *ids(model, "hello")]
    assert saying(model_of("pieces"), "world</s>").generate(prompt).read() == "world"


def test_the_tokenizer_s_own_truncation_is_ignored():
    model = model_of()
    model.tokenizer.enable_truncation(4)
    cut = LanguageModel(talking(text_files() | {"tokenizer.json": model.tokenizer.to_str()}))
    assert len(cut.generate("x" * 50, raw=True).answer.prompt_tokens) == 51


def test_a_turn_reads_only_what_is_new():
    model = saying(model_of(), "hello</s>")
    chat = model.chat("one", max_tokens=12)
    first = chat.send("two")
    first.read()
    model.generate("another matter", max_tokens=3).read()
    second, before = chat.send("three"), model.compiled.fed
    assert second.read() == fresh(chat.messages[:-1])
    answer = second.answer
    assert answer.reused_tokens == len(first.answer.prompt_tokens + ids(model, "hello"))
    assert model.compiled.fed - before == len(answer.prompt_tokens) - answer.reused_tokens + 11
    assert [m["content"] for m in chat.messages] == ["one", "two", "hello", "three", answer.text]


def test_edited_messages_and_repeated_prompts_rewind_the_cache():
    chat = model_of().chat(max_tokens=12)
    text = chat.send("one").read()
    chat.messages = []
    again = chat.send("one")
    assert again.read() == text
    assert again.answer.reused_tokens == len(again.answer.prompt_tokens) - 1
    chat.messages = []
    assert chat.send("two").read() == fresh("two") != text


def test_a_conversation_without_a_template_is_one_growing_text():
    model = saying(model_of("bytes", None), " two</s>")
    chat = model.chat()
    chat.send("one").read()
    assert chat.send(" three").answer.prompt_tokens == [BOS, *ids(model, "one two three")]


def test_streams_on_one_model_do_not_disturb_each_other():
    model, prompts = model_of(), ["one", "one two", "three"]
    streams = [model.generate(prompt, max_tokens=12) for prompt in prompts]
    list(zip(*streams))
    assert [stream.read() for stream in streams] == list(map(fresh, prompts))
    with ThreadPoolExecutor(3) as pool:
        texts = pool.map(lambda each: model.generate(each, max_tokens=12).read(), prompts * 3)
        assert list(texts) == list(map(fresh, prompts)) * 3


def test_a_stream_that_is_dropped_or_interrupted_leaves_the_cache_usable():
    model = model_of()
    for _ in model.generate("one"):
        break
    model.compiled.script = [70, KeyboardInterrupt()]
    with pytest.raises(KeyboardInterrupt):
        model.generate("one").read()
    stream = model.generate("one two", max_tokens=12)
    assert stream.read() == fresh("one two")
    assert stream.answer.reused_tokens > 0


def test_a_new_turn_ends_the_last_one_where_it_was_left():
    model = saying(model_of(), " the")
    chat = model.chat(max_tokens=12)
    first = chat.send("one")
    assert next(first) == " the"
    second = chat.send("two")
    assert (list(first), first.answer.ending, chat.messages[1]["content"]) == ([], None, " the")
    assert second.read() == fresh(chat.messages[:-1])
    assert second.answer.reused_tokens > 0


def test_the_context_length_cuts_an_answer_with_a_warning_and_refuses_a_prompt():
    model = model_of(context=20)
    stream = model.generate([70] * 15)
    with pytest.warns(ContextLengthWarning, match="context length of 20 tokens"):
        stream.read()
    assert (stream.answer.ending, len(stream.answer.tokens)) == ("context_length", 5)
    chat = model.chat(raw=True)
    with pytest.raises(tm.TVMError, match=r"the prompt has 20 tokens.*context length of 20"):
        chat.send("x" * 19)
    assert chat.messages == []


def test_a_seed_repeats_and_the_model_s_own_sampling_is_the_default():
    drawn = fresh("one", temperature=0.7, top_k=20, seed=1)
    assert drawn not in (fresh("one"), fresh("one", temperature=0.7, top_k=20, seed=2))
    config = {"do_sample": True, "temperature": 0.7, "top_k": 20}
    model = model_of(generation_config=config)
    assert model.generate("one", seed=1, max_tokens=12).read() == drawn
    assert model.generate("one", temperature=0, max_tokens=12).read() == fresh("one")
    greedy = model_of(generation_config=config | {"do_sample": False})
    assert greedy.generate("one", max_tokens=12).read() == fresh("one")
    assert fresh("one", top_p=0.9, seed=1) == fresh("one", top_p=0.9, seed=1, temperature=1)


def test_the_model_s_repetition_penalty_holds_for_prompt_and_answer_even_when_greedy():
    model = model_of(generation_config={"repetition_penalty": 1.5})
    prompt = list(range(4, 200))
    expected = list(prompt)
    for _ in range(40):
        logits = Talker(model.compiled).feed(expected)
        for token in set(expected):
            logits[token] *= 1.5 if logits[token] < 0 else 1 / 1.5
        expected.append(int(logits.argmax()))

    def tokens(**options):
        stream = model.generate(prompt, max_tokens=40, **options)
        stream.read()
        return prompt + stream.answer.tokens

    assert tokens() == expected != tokens(repetition_penalty=1)


@pytest.mark.parametrize(
    ("name", "values"),
    {
        "max_tokens": [0, 1.5, True],
        "temperature": [-1, np.nan, np.inf, "hot"],
        "top_k": [-1, 0.5],
        "top_p": [0, 1.1, np.nan],
        "repetition_penalty": [0, -1, np.inf, "1"],
        "seed": [-1, "1"],
        "stop": ["", [""], [3], 3],
        "stop_tokens": [EOS, ["</s>"]],
    }.items(),
)
def test_a_bad_option_is_refused_by_name(name, values):
    model = model_of()
    for value in values:
        with pytest.raises(ValueError, match=f"^{name} must be"):
            model.generate("one", **{name: value})


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("one", {"max_token": 3}, "did you mean 'max_tokens'"),
        (b"one", {}, "a prompt is text, or a list"),
        (["one"], {}, "a message is a dict"),
        ([{"role": "user", "content": object()}], {}, "only plain data"),
        ([], {}, "the prompt is empty"),
        ([330], {}, "holds token 330"),
        ("caf\udce9", {}, "not valid Unicode"),
        ("one", {"system": "two", "raw": True}, "a system message needs a chat template"),
        ("one", {"system": 2}, "a system message must be text"),
    ],
)
def test_a_bad_prompt_is_refused_at_once(prompt, options, message):
    with pytest.raises(tm.TVMError, match=message):
        model_of().generate(prompt, **options)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("tokenizer.json", "{}", "tokenizer.json cannot be read"),
        ("tokenizer_config.json", "{", "tokenizer_config.json is not JSON"),
        ("generation_config.json", "[]", "does not hold a JSON object"),
        ("config.json", json.dumps({"eos_token_id": "2"}), "eos_token_id in config.json"),
        ("generation_config.json", '{"do_sample": true, "top_p": 2}', "top_p.*\n.*generation_c"),
    ],
)
def test_a_bad_file_is_named(name, text, message):
    files = {key: value for key, value in (text_files() | {name: text}).items() if value}
    with pytest.raises(tm.TVMError, match=message):
        LanguageModel(talking(files))


@pytest.mark.parametrize("package", ["tokenizers", "jinja2"])
def test_a_missing_extra_is_named(package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(tm.TVMError, match=rf"needs the package {package}.*\n.*tensormill\[llm\]"):
        tm.load_llm("anything")
