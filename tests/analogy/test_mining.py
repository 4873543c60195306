"""Mining against a search through all pairs of pairs, which shares no code with it."""

import random
from collections import Counter
from functools import cache
from itertools import combinations, permutations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from promptrig.analogy import arrays, mining, ratios
from promptrig.analogy.definition import canonical, is_analogy, pattern
from promptrig.analogy.mining import mine_analogies
from promptrig.analogy.patterns import pattern_codes, top_patterns

# Words that share letters, so that distances differ where word differences are equal.
WORDS = ("a", "ab", "ba", "of", "the")
phrases = st.lists(st.sampled_from(WORDS), min_size=1, max_size=4).map(" ".join)
corpora = st.sets(phrases, min_size=4, max_size=30)


@cache
def distance(first, second):
    """Insertions and deletions, by the textbook's recurrence."""
    if not first or not second:
        return len(first + second)
    if first[0] == second[0]:
        return distance(first[1:], second[1:])
    return 1 + min(distance(first[1:], second), distance(first, second[1:]))


def holds(a, b, c, d):
    return (
        a not in (b, c)
        and distance(a, b) == distance(c, d)
        and distance(a, c) == distance(b, d)
        and Counter(f"{a} {d}".split()) == Counter(f"{b} {c}".split())
    )


def brute_force(corpus):
    bags = {pair: sorted(" ".join(pair).split()) for pair in product(corpus, repeat=2)}
    return [
        (a, b, c, d)
        for ((a, d), ends), ((b, c), means) in product(bags.items(), repeat=2)
        if ends == means and holds(a, b, c, d)
    ]


def is_mined_ratio(a, b):
    """The stated rule: its phrases share a word, and differ in more than the order of words."""
    return bool(set(a.split()) & set(b.split())) and sorted(a.split()) != sorted(b.split())


def clusters_of(mined):
    texts = [tuple(mined.analogies.terms[i] for i in ratio) for ratio in mined.clusters.ratios]
    bounds = zip(mined.clusters.starts, mined.clusters.sizes, strict=True)
    return [texts[start : start + size] for start, size in bounds]


def dense_corpus(seed, count=45):
    every = [" ".join(words) for length in (1, 2, 3) for words in product(WORDS, repeat=length)]
    return random.Random(seed).sample(every, count)


def check_against_brute_force(corpus):
    mined, truth = mine_analogies(corpus), brute_force(corpus)
    found, grouped = list(mined.analogies), clusters_of(mined)
    assert found == sorted(set(found))
    assert set(found) <= set(truth)
    assert set(found) == {
        canonical(one + other) for cluster in grouped for one, other in combinations(cluster, 2)
    }
    partnered = {
        frozenset((a, b)) for a, b, c, d in truth if is_mined_ratio(a, b) and is_mined_ratio(c, d)
    }
    assert {frozenset(ratio) for cluster in grouped for ratio in cluster} == partnered
    for cluster in grouped:
        assert all(len(set(side)) == len(cluster) > 1 for side in zip(*cluster, strict=True))
        # A cluster is maximal: no other ratio makes an analogy with all of its own.
        outsiders = [
            (c, d) for a, b, c, d in truth if (a, b) == cluster[0] and is_mined_ratio(c, d)
        ]
        assert not any(all(holds(*ratio, *other) for ratio in cluster) for other in outsiders)
    # The rule loses no analogy's every ratio, unless one of its two differences is of order alone.
    for a, b, c, _ in truth:
        if sorted(a.split()) not in (sorted(b.split()), sorted(c.split())):
            assert {frozenset((a, b)), frozenset((a, c))} & partnered
    return found


@settings(max_examples=100)
@given(corpora)
def test_mining_agrees_with_brute_force(corpus):
    check_against_brute_force(corpus)


@pytest.mark.parametrize("seed", range(4))
def test_mining_agrees_with_brute_force_where_analogies_are_dense(seed):
    assert len(check_against_brute_force(dense_corpus(seed))) > 100


def test_the_definition_agrees_with_the_textbook_one():
    terms = ["a", "ab", "a ab", "ab a", "of a", "of ab", "a of", "of a ab"]
    verdicts = {each: holds(*each) for each in product(terms, repeat=4)}
    assert {each: is_analogy(each) for each in verdicts} == verdicts
    assert sum(verdicts.values()) > 8


def test_the_result_depends_on_no_order_and_no_batch_size(monkeypatch):
    corpus = dense_corpus(0, 80)
    expected = clusters_of(mine_analogies(corpus))
    assert clusters_of(mine_analogies(corpus[::-1] + corpus)) == expected
    for module in (arrays, mining):
        monkeypatch.setattr(module, "CHUNK_ROWS", 7)
    monkeypatch.setattr(mining, "SMALL_GROUP", 0)
    assert sorted(clusters_of(mine_analogies(corpus))) == sorted(expected)


@pytest.mark.parametrize("corpus", [[], [""], ["one"], ["a b", "c d"], ["a b", "b a", "a c"]])
def test_phrases_without_analogies_give_none(corpus):
    mined = mine_analogies(corpus)
    assert (list(mined.analogies), top_patterns(mined.analogies)) == ([], [])


def test_phrases_that_merely_share_a_word_are_never_paired(monkeypatch):
    steps = []
    for module in (ratios, mining):
        monkeypatch.setattr(module, "check_limit", lambda what, count: steps.append(count))
    # Each noun has a second phrase, so that none is dropped as lone before the search.
    corpus = [f"{word} n{i}" for i in range(3000) for word in ("the", f"w{i // 2}")]
    assert len(mine_analogies(corpus).analogies) == 1500
    assert max(steps) < 10 * len(corpus)


def test_long_sentences_are_mined_and_overlong_ones_reported():
    first, second = (" ".join(f"{stem}{i}" for i in range(15)) for stem in "xy")
    analogy = [f"we {verb} {rest} ." for rest in (first, second) for verb in ("go", "must run")]
    mined = mine_analogies([*analogy, "w " * 65])
    assert list(mined.analogies) == [canonical(analogy)]
    assert mined.notes == ["Left out for having more than 64 words: 1 phrases."]


@pytest.mark.parametrize("what", ratios.LIMITS)
def test_past_a_limit_a_sample_is_mined_and_that_is_said(monkeypatch, what):
    corpus = [f"{word} n{i}" for i in range(40) for word in ("the", "of the", "a")]
    whole = set(mine_analogies(corpus).analogies)
    monkeypatch.setitem(ratios.LIMITS, what, 200)
    mined = mine_analogies(corpus)
    assert set() < set(mined.analogies) < whole
    assert list(mined.analogies) == list(mine_analogies(corpus[::-1]).analogies)
    [note] = mined.notes
    assert f"random {len(mined.analogies.terms)} of the 120 phrases" in note
    assert f"{what}, and the limit is 200" in note


def test_reordered_phrases_count_against_the_limit(monkeypatch):
    monkeypatch.setitem(ratios.LIMITS, "steps between splits", 100_000)
    mined = mine_analogies(map(" ".join, permutations("abcdef")))
    assert mined.notes


def test_pattern_codes_are_equal_where_patterns_are():
    analogies = mine_analogies(dense_corpus(1, 80)).analogies
    texts, codes = list(map(pattern, analogies)), pattern_codes(analogies).tolist()
    assert len(set(texts)) == len(set(codes)) == len(set(zip(texts, codes, strict=True))) > 10
    counts = Counter(texts)
    top = top_patterns(analogies)
    assert [counts[text] for text, _ in top] == sorted(counts.values(), reverse=True)[:10]
    assert all(share == pytest.approx(100 * counts[text] / len(texts)) for text, share in top)
