import json
from datetime import datetime

import pytest
from support.talkers import talking, text_files

import tensormill as tm
from tensormill.llm import LanguageModel
from tensormill.llm.template import ChatTemplate
from tensormill.llm.text_files import TextFiles

MESSAGES = [
    {"role": "system", "content": " <é> "},
    {"role": "user", "content": "one"},
    {"role": "assistant", "content": "two"},
    {"role": "user", "content": "three"},
]
# Each template, with the text that `transformers` makes of it.
RENDERED = {
    "{{ bos_token + messages[0].content | trim + eos_token }}{{ pad_token }}": "<s><é></s>",
    "{% for m in messages %}\n  {% if loop.first %}{% continue %}{% endif %}\n"
    "{{ m['role'] }}\n  {% if loop.index == 3 %}{% break %}{% endif %}\n{% endfor %}\n": (
        "user\nassistant\n"
    ),
    "{{ messages[0] | tojson }}": '{"role": "system", "content": " <é> "}',
    "{{ {'b': 1, 'a': 2} | tojson(indent=1, sort_keys=true) }}": '{\n "a": 2,\n "b": 1\n}',
    "{% set x = 1 %}{% for m in messages[2:] %}{% generation %}{% set x = 2 %}{{ m.content }}"
    "{% endgeneration %}{{ x }}{% endfor %}": "two1three1",
    "{% set ns = namespace(n=0) %}{% for m in messages | selectattr('role', 'equalto', 'user') %}"
    "{% set ns.n = ns.n + 1 %}{% endfor %}{{ ns.n }}": "2",
    "{{ tools is none }} {{ add_generation_prompt }} {{ date_string is defined }}": (
        "True True False"
    ),
    "{% if strftime_now is defined %}{{ strftime_now('%Y') }}{% endif %}": str(datetime.now().year),
}


def rendered(source):
    return ChatTemplate(source, {"bos_token": "<s>", "eos_token": "</s>"}).render(MESSAGES)


def test_the_dialect_is_that_of_real_templates():
    assert {source: rendered(source) for source in RENDERED} == RENDERED


@pytest.mark.torch
@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_prompts_have_the_tokens_that_transformers_gives(kind, tmp_path):
    from transformers import PreTrainedTokenizerFast

    for name, text in text_files(kind).items():
        (tmp_path / name).write_text(text)
    theirs = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    for source in RENDERED:
        expected = theirs.apply_chat_template(
            MESSAGES, chat_template=source, add_generation_prompt=True
        )
        ours = LanguageModel(talking(text_files(kind, source)))
        assert ours.generate(MESSAGES).answer.prompt_tokens == expected["input_ids"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ raise_exception('no {system} role') }}", "refuses these messages: no {system} role"),
        ("\n{% if %}", "has a fault at line 2"),
        ("{% break %}", "has a fault"),
        ("{{ 1 // 0 }}", "failed: ZeroDivisionError"),
        ("{{ messages.append(1) }}", "failed: SecurityError"),
        ("{{ raise_exception.__globals__.keys() }}", "failed: SecurityError"),
    ],
)
def test_a_failing_template_is_a_clear_error_and_raw_mode_still_works(source, message):
    model = LanguageModel(talking(text_files(template=source)))
    with pytest.raises(tm.TVMError, match=message):
        model.generate(MESSAGES)
    assert len(model.generate("x", raw=True).answer.prompt_tokens) == 2


def test_the_template_is_found_wherever_checkpoints_keep_it():
    listed = [{"name": "tool_use", "template": "a"}, {"name": "default", "template": "b"}]
    assert TextFiles(text_files(template=listed)).chat_template() == "b"
    assert TextFiles(text_files() | {"chat_template.jinja": "c"}).chat_template() == "c"
    assert (
        TextFiles({"chat_template.json": json.dumps({"chat_template": "d"})}).chat_template() == "d"
    )
    with pytest.raises(tm.TVMError, match="one named 'default'"):
        TextFiles(text_files(template=listed[:1])).chat_template()
