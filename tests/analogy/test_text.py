"""Words, forms, templates, masks and the solver."""

from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from nltk.tokenize import TreebankWordTokenizer
from scipy import stats

from promptrig.analogy import solver
from promptrig.analogy.definition import canonical, forms, is_analogy, pattern, slide_examples
from promptrig.analogy.solver import solve, solve_position
from promptrig.analogy.templates import answered, draw_mask, mask_term, overlaps, question
from promptrig.analogy.text import normalise
from promptrig.errors import UserError

ANALOGY = ("the mill", "of the mill", "a barge", "of a barge")
pieces = [
    "he",
    "n",
    "'",
    "'t",
    "s",
    "'s",
    ".",
    ",",
    '"',
    "`",
    " ",
    " ",
    "U.S",
    "(",
    "3",
    "\u2019",
    "\t",
]


@pytest.mark.parametrize(
    "sentence",
    ["They can't pay $3,000.50, can they?", "Mr. Tor's well-kept (old) barge won't sail."],
)
def test_words_are_treebank_tokens(sentence):
    assert normalise(sentence).split(" ") == TreebankWordTokenizer().tokenize(sentence)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("she doesn 't  row .", "she does n't row ."),
        ("it ' s late.", "it 's late ."),
        ("it\u2019s \u201clate\u201d\n", 'it \'s " late "'),
        ("`` late ''", '" late "'),
        ("in the U.S.", "in the U.S."),
        ("Stop. Go.", "Stop . Go ."),
        ("a <mask> n/a", "a < mask > n/a"),
    ],
)
def test_spacing_and_quotes_take_one_form(text, expected):
    assert normalise(text) == expected


@settings(max_examples=500)
@given(st.lists(st.sampled_from(pieces), max_size=10).map("".join))
def test_normal_text_stays_as_it_is(text):
    assert normalise(normalise(text)) == normalise(text)


def test_the_forms_are_the_orders_in_which_an_analogy_holds():
    assert sorted(forms(ANALOGY)) == sorted(filter(is_analogy, permutations(ANALOGY)))
    assert len({canonical(form) for form in forms(ANALOGY)}) == 1


@pytest.mark.parametrize(
    ("analogy", "expected"),
    [(ANALOGY, "+ of"), (("this idea", "any idea", "this moment", "any moment"), "any / this")],
)
def test_a_pattern_is_the_same_in_every_form(analogy, expected):
    assert {pattern(form) for form in forms(analogy)} == {expected}


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("symbolic", "a \u2236 b b \u2237 c \u2236 d d"),
        ("textual", "a is to b b as c is to d d"),
        ("bare", "a b b c d d"),
    ],
)
def test_templates_are_the_slides(template, expected):
    terms = ("a", "b b", "c", "d d")
    assert answered(template, terms) == expected
    assert question(template, terms[:3]) == expected.removesuffix(" d d")
    assert mask_term(template, terms, "B", "_") == (expected.replace("b b", "_"), "b b")


def test_every_span_is_as_likely_as_any_other():
    rng = np.random.default_rng(0)
    drawn = Counter(draw_mask("symbolic", "abcd", "any_span", rng, "_") for _ in range(5600))
    assert len(drawn) == 7 * 8 // 2
    assert stats.chisquare(list(drawn.values())).pvalue > 0.01


def test_overlaps_are_what_counting_gives():
    # 13 words have 91 spans, and four are terms.
    expected = {"any_term/any_span": 400 / 91, "term_d/any_term": 25}
    assert overlaps([ANALOGY]) == pytest.approx(expected, rel=0.08)


@pytest.mark.parametrize("position", range(4))
def test_the_solver_answers_the_slides_analogies(position):
    for analogy in slide_examples():
        hidden = [term if index != position else "" for index, term in enumerate(analogy)]
        assert solve_position(hidden, "ABCD"[position]) == analogy[position]


short = st.lists(st.sampled_from(["a", "ab", "of", "the"]), max_size=2).map(" ".join)


@given(short, short, short, short)
def test_the_solver_meets_the_definition_where_parts_are_exchanged(p, q, s, t):
    a, b, c, d = (f"{left} {right}".strip() for left in (p, q) for right in (s, t))
    assume(all((a, b, c, d)) and is_analogy((a, b, c, d)))
    assert is_analogy((a, b, c, solve(a, b, c)))


@pytest.mark.parametrize("terms", [("x", "y", "z"), ("a b", "a", "b"), ("a b", "b a", "c")])
def test_the_solver_can_find_no_answer(terms):
    assert solve(*terms) is None


def test_the_solver_gives_up_on_endless_walks(monkeypatch):
    monkeypatch.setattr(solver, "MAX_STATES", 2000)
    assert solve("a b " * 30 + "x y", "b a " * 40 + "y x", "a b " * 40) is None


def test_the_solver_answers_for_long_terms():
    words = " ".join(f"w{n % 50}" for n in range(20_000))
    assert solve("x", "x y", f"{words} x") == f"{words} x y"


def test_terms_past_the_limit_are_refused_before_they_are_tokenized(monkeypatch):
    monkeypatch.delattr(solver, "normalise")
    with pytest.raises(UserError, match="200,001 words, and the solver's limit is 200,000"):
        solve("x", "x", "y " * 200_000)
