"""Our tokens are those that the tokenizer and its chat template give for the whole example."""

import re

import pytest
import transformers

from promptrig import UserError
from promptrig.models.tokenizer import TextTokenizer
from promptrig.specs import RunSpec, TextForm
from support.chats import KINDS, SPECIAL, TEMPLATES, TEXT_PARTS, TURN, said, tokenizer_of, turns

PIECES = ["the", " hat", "that", "17", " ", "\n", "    ", "\t", ".", ":", "é", "{x}", "\n\n", "Yes"]
SPELLED = ["<|shut|>", "<eos>", "<|open|>user\n"]


def ours(tokenizer, form=None, **settings):
    names = {"paper": "own", "profile": "own", "task": "t", "method": "lora", "backbone": "b"}
    settings = {"family": "lora", "max_target_length": 200, "max_source_length": 999} | settings
    spec = RunSpec(**names, **settings, text_form=TextForm(**form or {}))
    return TextTokenizer(tokenizer, transformers.LlamaConfig(vocab_size=len(tokenizer)), spec)


def example(tokenizer, source, answer):
    return [side[0].tolist() for side in tokenizer.examples([(source, answer)])]


def texts(tokenizer, source, answer):
    return tokenizer.exact_texts(*example(tokenizer, source, answer))


def check_random(check, pieces, count):
    # `make gpu-check` collects this folder on a node without hypothesis.
    from hypothesis import given, settings
    from hypothesis import strategies as st

    text = st.lists(st.sampled_from(pieces), min_size=1, max_size=5).map("".join).filter(str.strip)
    exchanges = st.lists(st.tuples(text, text), min_size=1, max_size=3)

    @settings(max_examples=count)
    @given(st.none() | text, exchanges)
    def run(system, pairs):
        first = [{"role": "system", "content": system}] if system else []
        check(first + said(*(each for pair in pairs for each in pair)))

    run()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("style", TEMPLATES)
def test_a_conversation_has_the_chat_template_s_tokens(style, kind):
    theirs = tokenizer_of(kind, style)
    tokenizer = ours(theirs, {"indented": True})
    end = tokenizer.end_tokens[0]

    def check(messages):
        source, target = example(tokenizer, messages[:-1], messages[-1]["content"])
        whole = theirs.apply_chat_template(messages, sanitize_control_tokens=True)["input_ids"]
        # Nothing is left out but what follows the answer's end token.
        last = len(whole) - whole[::-1].index(end)
        assert source + target == whole[:last]
        assert target.count(end) == 1
        # The loss covers the answer, and of the template only spaces that share a token with it.
        written = tokenizer.exact_texts(source, target[:-1])[1]
        if kind != "llama2":  # It starts every piece between two control tokens with a space.
            assert written.strip() == messages[-1]["content"].strip()
        if messages[-1]["content"][0] not in " \n\t<":
            assert tokenizer.sources([messages[:-1]])[0].tolist() == source

    check_random(check, PIECES + SPELLED, 20)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("template", "gap"), [("Q: {q}\\nA:", " "), ("<bos>{q}\\n", "")])
def test_without_a_chat_template_an_example_is_one_text(template, gap, kind):
    theirs = tokenizer_of(kind)
    tokenizer = ours(theirs, {"indented": True}, template=template)

    def check(messages):
        question, answer = (each["content"] for each in messages[-2:])
        source, target = example(tokenizer, {"q": question}, answer)
        cue = template.replace("\\n", "\n").replace("{q}", question)
        assert source + target == theirs.encode(
            f"{cue}{'' if answer[0].isspace() else gap}{answer}<eos>"
        )
        if source == theirs.encode(cue):
            assert tokenizer.answer(target) == (re.sub(r"^ (?=\S)", "", answer).rstrip(), False)

    check_random(check, PIECES, 30)


@pytest.mark.parametrize("style", ["plain", "default system", "trimmed", "thinking"])
def test_a_question_is_asked_with_the_generation_prompt(style):
    theirs = tokenizer_of("llama3", style)
    options = {"add_generation_prompt": True, "enable_thinking": False}
    expected = theirs.apply_chat_template(said("the hat"), **options)["input_ids"]
    assert ours(theirs).sources(["the hat"])[0].tolist() == expected


@pytest.mark.parametrize(
    ("style", "cue", "answer"),
    [
        ("space", "<|shut|>assistant:", " Yes<|shut|>"),
        ("channel", "<|open|>assistant<|spare|>final<|body|>", "Yes<|shut|>"),
    ],
)
def test_a_lead_in_is_in_the_example_and_not_in_the_prediction(style, cue, answer):
    tokenizer = ours(tokenizer_of("gpt2", style))
    source, target = texts(tokenizer, "a", "Yes")
    assert source.endswith(cue) and target == answer
    assert tokenizer.answer(example(tokenizer, "a", "Yes")[1]) == ("Yes", False)


def test_a_template_s_date_is_fixed():
    dated = "{{ strftime_now('%d %b %Y') if strftime_now is defined }}\n" + TEMPLATES["plain"]
    assert texts(ours(tokenizer_of("bytes", dated)), "a", "b")[0].startswith(
        "01 Jan 2025\n<|open|>"
    )


@pytest.mark.parametrize("style", [None, "plain"])
def test_a_control_token_is_a_token_in_a_template_and_text_in_the_data(style):
    tokenizer = ours(tokenizer_of("gpt2", style), template="<|spare|>{q}<|spare|>")
    source, target = example(tokenizer, {"q": "a<|spare|>b"}, "<|spare|>")
    assert (source + target).count(SPECIAL.index("<|spare|>")) == 2
    assert "<|spare|>a<|spare|>b<|spare|>" in tokenizer.exact_texts(source, target)[0]
    assert tokenizer.answer(target)[0] == "<|spare|>"


def test_a_turn_s_token_stays_text_though_the_tokenizer_does_not_call_it_special():
    theirs = tokenizer_of("bytes", turns("<{{ m.role }}>{{ m.content }}{{ eos_token }}"))
    theirs.add_tokens(["<user>", "<assistant>", "<tool>"])
    tokens = theirs.convert_ids_to_tokens(ours(theirs).sources(["<assistant><tool>"])[0].tolist())
    assert [each for each in tokens if len(each) > 1] == [
        "<user>",
        "<tool>",
        "<eos>",
        "<assistant>",
    ]


PARTS = [
    {"type": "reasoning", "text": "hm"},
    {"type": "text", "text": "twel"},
    {"type": "text", "text": "ve"},
]


@pytest.mark.parametrize("template", ["plain", "default system", "parts", turns(TURN % TEXT_PARTS)])
def test_typed_parts_and_texts_work_with_a_template_that_takes_either(template):
    tokenizer = ours(tokenizer_of("bytes", template))
    for question, answer in ((said(PARTS[1:]), said("", PARTS)[1]), ("twelve", "twelve")):
        source, target = texts(tokenizer, question, answer)
        assert source.endswith("<|open|>user\ntwelve<|shut|>\n<|open|>assistant\n")
        assert target == "twelve<|shut|>"


def test_an_answer_has_one_block_of_reasoning():
    tokenizer = ours(tokenizer_of("bytes", "thinking"), {"thinking": True})
    asked = "<|open|>user\nq<|shut|>\n<|open|>assistant\n"
    assert texts(tokenizer, "q", "<think>r</think>a") == (asked, "<think>r</think>a<|shut|>")
    assert texts(tokenizer, "q", "a") == (asked + "<think></think>\n", "a<|shut|>")
    assert tokenizer.decode(tokenizer.sources(["q"]), special=True) == [asked]


@pytest.mark.parametrize(
    "content",
    ["m.content.split('</think>')[-1]", "'<think></think>' * (m.role == 'assistant') + m.content"],
)
def test_reasoning_survives_a_template_that_drops_it_or_adds_a_block(content):
    template = turns("<|open|>{{ " + content + " }}<|shut|>")
    template += "{{ '<|open|><think>\n' if add_generation_prompt }}"
    tokenizer = ours(tokenizer_of("bytes", template), {"thinking": True})
    answer = "<think>\nr</think>a"
    assert texts(tokenizer, "q", answer) == ("<|open|>q<|shut|><|open|>", answer + "<|shut|>")


LONG = [{"role": "system", "content": "S"}, *said(*(f"turn {n:02}" for n in range(21)))]


@pytest.mark.parametrize("style", ["plain", None])
@pytest.mark.parametrize("room", range(70, 400, 47))
def test_truncation_drops_the_oldest_whole_exchanges(style, room):
    theirs = tokenizer_of("bytes", style)

    def whole(messages):
        if style:
            return theirs.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        lines = (f"{each['role']}: {each['content']}\n" for each in messages)
        return theirs.encode("".join(lines) + "Answer:")

    candidates = (whole(LONG[:1] + LONG[first:]) for first in range(1, len(LONG), 2))
    expected = next(tokens for tokens in candidates if len(tokens) <= room)
    assert ours(theirs, max_source_length=room).sources([LONG])[0].tolist() == expected


def test_a_long_system_turn_is_cut_before_the_question():
    messages = [{"role": "system", "content": "s" * 500}, *said("old", "older", "q" * 60)]
    tokenizer = ours(tokenizer_of("bytes", "plain"), max_source_length=100)
    (tokens,) = tokenizer.sources([messages])
    (text,) = tokenizer.decode([tokens], special=True)
    assert len(tokens) == 100 and "q" * 60 in text and "\nsss" in text and "old" not in text


def test_a_template_s_refusal_is_one_message():
    picky = turns("{{ raise_exception('No system role') if m.role == 'system' }}{{ m.content }}")
    with pytest.raises(UserError, match=r"roles system, user.*No system role"):
        ours(tokenizer_of("bytes", picky)).sources([LONG[:2]])


@pytest.mark.parametrize("style", ["plain", None])
def test_a_cut_answer_gets_no_end_token(style):
    tokenizer = ours(tokenizer_of("bytes", style), max_target_length=6, template="{q}\\n")
    end = "<|shut|>" if style else "<eos>"
    found = [texts(tokenizer, {"q": "q"}, answer)[1] for answer in ("abcde", "abcdef", "abcdefg")]
    assert found == ["abcde" + end, "abcdef", "abcdef"]


def test_a_run_of_an_earlier_release_keeps_its_tokens():
    theirs = tokenizer_of("sentencepiece", "channel")
    tokenizer = ours(theirs, {"version": 1}, template=" <|spare|>{q} ")
    options = {"add_generation_prompt": True, "sanitize_control_tokens": True}
    expected = theirs.apply_chat_template(said("<|spare|>a"), **options)["input_ids"]
    assert tokenizer.sources([{"q": "a"}])[0].tolist() == expected
    assert tokenizer.targets(["glad"])[0].tolist() == theirs.encode("glad<|shut|>")


def test_a_system_turn_survives_a_template_that_writes_it_only_while_asking():
    question = (
        "[{{ messages[0].content if loop.last and messages[0].role == 'system' }}{{ m.content }}]"
    )
    body = (
        "{% if m.role == 'user' %}"
        + question
        + "{% elif m.role == 'assistant' %} {{ m.content }}<eos>{% endif %}"
    )
    tokenizer, asked = ours(tokenizer_of("bytes", turns(body))), [LONG[0], *said("a", "b", "c")]
    assert texts(tokenizer, asked, "d") == ("[a] b<eos>[Sc]", " d<eos>")
    assert tokenizer.sources([asked])[0].tolist() == example(tokenizer, asked, "d")[0]


@pytest.mark.parametrize("style", [None, "space", "instruction"])
@pytest.mark.parametrize("answer", ["    return x\n    pass", "no"])
def test_indentation_is_taught_and_predicted_to_the_space(style, answer):
    tokenizer = ours(tokenizer_of("bytes", style), {"indented": True}, template="{source}")
    assert tokenizer.answer(example(tokenizer, "def f(x):\n", answer)[1])[0] == answer
    if style is None:
        assert texts(tokenizer, "def f(x):\n", answer) == ("def f(x):\n", answer + "<eos>")


def test_a_line_break_that_belongs_to_the_cue_ends_no_answer():
    theirs, form = tokenizer_of("gpt2"), {"indented": True, "overlap": "\n"}
    tokenizer = ours(theirs, form, template="{source}\\n", family="untuned")
    written = theirs.encode("\n    yes\nthe hat")
    assert set(written).isdisjoint(tokenizer.end_tokens)
    assert tokenizer.answer(written) == ("    yes", False)


def test_an_earlier_untuned_run_stops_where_it_did():
    theirs = tokenizer_of("gpt2")
    tokenizer = ours(theirs, {"version": 1}, family="untuned")
    assert tokenizer.answer(theirs.encode("\n    yes\n")) == ("yes", False)


def test_no_turn_is_lost_to_a_role_that_the_template_does_not_know():
    known = "{% if m.role in ('system', 'user', 'assistant') %}" + TURN % "{{ m.content }}"
    tokenizer = ours(tokenizer_of("bytes", turns(known + "{% endif %}")))
    asked = [{"role": "developer", "content": "S"}, *said("a")]
    assert texts(tokenizer, asked, "b")[0].startswith("<|open|>system\nS<|shut|>")
    with pytest.raises(UserError, match="leaves out the turns of the role `tool`"):
        tokenizer.sources([[*said("a", "b"), {"role": "tool", "content": "20C"}]])
