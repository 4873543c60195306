"""The built-in metrics, and those of plug-ins. Scores run from 0 to 100."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from promptrig.data.label_sets import LabelSet, split_labels
from promptrig.data.splitting import comparable
from promptrig.errors import UserError
from promptrig.evaluation import translation
from promptrig.evaluation.translation import References
from promptrig.evaluation.words import is_unspaced, words
from promptrig.registry import METRICS, plugin_failure

ROUGE = ("rouge2", "rougeL")
POSITIVE, NEGATIVE = "same", "different"
ROUGE_WORDS = {"rouge2": 2, "rougeL": 1, "rougeLsum": 1}
SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])")
NOTABLE_SHARE = 0.05
# Far more than any output. ROUGE-L's time and memory grow with the product of two lengths.
MAX_CHARACTERS_SCORED = 1_000_000

# An example's right answer, or several of which any is right.
Reference = str | Sequence[str]


class Score(NamedTuple):
    value: float
    # Each example's part in the value, which is their mean. Intervals are made from these.
    by_example: list[float]
    # Whether it rests on so few examples that their parts understate how far it could move.
    sparse: bool = False


Scores = dict[str, Score]
# From each example's references, the outputs, and whether to read any script: the metric by its
# name, and any that are reported beside it.
Compute = Callable[[References, Sequence[str], bool], Scores]


@dataclass(frozen=True, kw_only=True)
class Metric:
    title: str
    compute: Compute
    # The function that a stage's fingerprint covers.
    code: Callable[..., Any]
    # Whether it pools counts over the test set, and so is no mean of its examples' scores.
    pooled: bool = False
    # Whether targets are labels. Each answer is then right or wrong, and the trivial baseline is
    # the most common label. Otherwise it is a copy of the source. None suits either.
    labels: bool | None = False
    # The metrics that a table shows for a task with this one. The default is this one alone.
    columns: tuple[str, ...] = ()
    # From the references: what a reader needs to know to understand or repeat the score.
    notes: Callable[[Sequence[Reference]], list[str]] = lambda _: []


def _built_in(name: str, **traits: Any) -> Callable[[Compute], Compute]:
    def register(compute: Compute) -> Compute:
        METRICS.add(name, Metric(compute=compute, code=compute, **traits))
        return compute

    return register


PairScore = Callable[[str, str], float]


def metric(name: str, *, title: str = "") -> Callable[[PairScore], PairScore]:
    """Register a function that scores a reference and a prediction from 0 to 100."""

    def register(function: PairScore) -> PairScore:
        def checked(reference: str, output: str) -> float:
            try:
                value = float(function(str(reference), output))
            except Exception as error:  # It is the user's code, and may fail in any way.
                raise UserError(
                    f"{name} cannot score {output!r:.60}. {plugin_failure(error)}"
                ) from error
            if not 0 <= value <= 100:
                raise UserError(
                    f"{name} gave {value} for {output!r:.60}. Scores run from 0 to 100."
                )
            return value / 100

        def compute(references: References, outputs: Sequence[str], _: bool) -> Scores:
            return _best_match([name], references, outputs, lambda *pair: [checked(*pair)])

        METRICS.add(name, Metric(title=title or name, compute=compute, code=function, labels=None))
        return function

    return register


def get_metric(name: str) -> Metric:
    return METRICS.named(name)


def scores_labels(metric: str | None, score_labels: bool | None) -> bool:
    """Whether a task with these settings is a classification task."""
    labels = get_metric(metric).labels if metric else False
    return bool(score_labels) if labels is None else labels


def score(
    metric: str, references: Sequence[Reference], outputs: Sequence[str], any_script: bool = False
) -> dict[str, float]:
    """The task's metric, with those that are reported beside it.

    Without `any_script`, ROUGE sees only a to z and digits, as in the papers.
    """
    scores = score_examples(metric, references, outputs, any_script)
    return {name: each.value for name, each in scores.items()}


def score_examples(
    metric: str, references: Sequence[Reference], outputs: Sequence[str], any_script: bool = False
) -> Scores:
    outputs = [text[:MAX_CHARACTERS_SCORED] for text in outputs]
    return get_metric(metric).compute(_listed(references), outputs, any_script)


def _listed(references: Sequence[Reference]) -> References:
    listed = [[each] if isinstance(each, str) else list(each) for each in references]
    if not all(listed):
        raise UserError(f"Example {listed.index([]) + 1} has no reference to be scored against.")
    return [[type(text)(text[:MAX_CHARACTERS_SCORED]) for text in texts] for texts in listed]


def _best_match(
    names: Sequence[str],
    references: References,
    outputs: Sequence[str],
    fractions: Callable[[str, str], Sequence[float]],
) -> Scores:
    """Of several references, the one that gives an example its highest score counts."""
    found = [
        [fractions(text, output) for text in texts]
        for texts, output in zip(references, outputs, strict=True)
    ]
    return {
        name: percentage(max(each[at] for each in example) for example in found)
        for at, name in enumerate(names)
    }


def percentage(fractions: Iterable[float]) -> Score:
    listed = list(fractions)
    return Score(100 * math.fsum(listed) / len(listed), [100.0 * each for each in listed])


def _rouge(
    names: Sequence[str], references: References, outputs: Sequence[str], any_script: bool
) -> Scores:
    # These import NLTK, which takes a second.
    from rouge_score.rouge_scorer import RougeScorer
    from rouge_score.tokenizers import DefaultTokenizer

    # Stemming takes most of the time, and words repeat.
    stems = lru_cache(maxsize=None)(DefaultTokenizer(use_stemmer=True).tokenize)

    def tokenize(text: str) -> list[str]:
        if not any_script:
            return [stem for word in text.split() for stem in stems(word)]
        # The stemmer is for English, and it would drop the other letters.
        return [s for word in words(text) for s in (stems(word) if word.isascii() else [word])]

    scorer = RougeScorer(list(names), tokenizer=SimpleNamespace(tokenize=tokenize))

    def fractions(reference: str, output: str) -> list[float]:
        return [each.fmeasure for each in scorer.score(reference, output).values()]

    return _best_match(names, references, outputs, fractions)


def _rouge_notes(metric: str, references: Sequence[Reference]) -> list[str]:
    needed, notes = ROUGE_WORDS[metric], []
    found = [list(map(words, texts)) for texts in _listed(references)]
    short = sum(max(map(len, texts)) < needed for texts in found)
    if short > NOTABLE_SHARE * len(found):
        notes.append(
            f"{short} of {len(found)} test targets score 0 whatever the output: {metric} needs "
            f"{needed} or more words. For labels, choose the metric accuracy or f1."
        )
    unspaced = sum(any(is_unspaced(word) for text in texts for word in text) for texts in found)
    if unspaced > NOTABLE_SHARE * len(found):
        notes.append("In scripts without spaces, ROUGE counts each character as a word.")
    return notes


@_built_in("rougeL", title="ROUGE-L", columns=ROUGE, notes=partial(_rouge_notes, "rougeL"))
@_built_in("rouge2", title="ROUGE-2", columns=ROUGE, notes=partial(_rouge_notes, "rouge2"))
def _rouge_2_and_l(references: References, outputs: Sequence[str], any_script: bool) -> Scores:
    return _rouge(ROUGE, references, outputs, any_script)


@_built_in("rougeLsum", title="ROUGE-Lsum", notes=partial(_rouge_notes, "rougeLsum"))
def _rouge_lsum(references: References, outputs: Sequence[str], any_script: bool) -> Scores:
    """rouge-score takes a sentence from each line, and many models write no line breaks."""

    def lines(texts: Sequence[str]) -> list[str]:
        return [text if "\n" in text.strip() else SENTENCE_END.sub("\n", text) for text in texts]

    return _rouge(["rougeLsum"], list(map(lines, references)), lines(outputs), any_script)


def _pooled(scorer: Any, references: References, outputs: Sequence[str]) -> Score:
    counts = translation.count_matches(scorer, references, outputs)
    return Score(*translation.jackknife(scorer, counts))


def _bleu_notes(references: Sequence[Reference]) -> list[str]:
    scorer = translation.bleu(listed := _listed(references))
    notes = [f"BLEU is sacreBLEU's, with the signature {translation.signature(scorer, listed)}."]
    if (short := translation.too_short_for_bleu(scorer, listed)) > len(listed) / 2:
        notes.append(
            f"{short} of {len(listed)} test targets have fewer than 4 words. BLEU counts runs of "
            "4, and without any it is 0 whatever the output. Choose the metric chrf or accuracy."
        )
    return notes + _accent_notes(listed)


def _accent_notes(references: References) -> list[str]:
    apart = sum(not unicodedata.is_normalized("NFC", "".join(texts)) for texts in references)
    if apart <= NOTABLE_SHARE * len(references):
        return []
    return [
        f"{apart} of {len(references)} test targets store accents as separate characters, which "
        "sacreBLEU does not match with whole letters. Save the file in Unicode's form NFC."
    ]


def _chrf_notes(references: Sequence[Reference]) -> list[str]:
    signature = translation.signature(translation.chrf(), listed := _listed(references))
    return [f"chrF is sacreBLEU's, with the signature {signature}.", *_accent_notes(listed)]


@_built_in("bleu", title="BLEU", pooled=True, notes=_bleu_notes)
def _bleu(references: References, outputs: Sequence[str], _: bool) -> Scores:
    return {"bleu": _pooled(translation.bleu(references), references, outputs)}


@_built_in("chrf", title="chrF", pooled=True, notes=_chrf_notes)
def _chrf(references: References, outputs: Sequence[str], _: bool) -> Scores:
    return {"chrf": _pooled(translation.chrf(), references, outputs)}


@_built_in("accuracy", title="Accuracy", labels=True)
def _accuracy(references: References, outputs: Sequence[str], _: bool) -> Scores:
    pairs = (_label_sets(*example) for example in zip(references, outputs, strict=True))
    return {"accuracy": percentage(wanted == given for wanted, given in pairs)}


def _f1_notes(references: Sequence[Reference]) -> list[str]:
    if _is_paraphrase(_listed(references)):
        return []
    return ["F1 is the plain mean of each test label's F1."]


@_built_in("f1", title="F1", pooled=True, labels=True, notes=_f1_notes)
def _f1(references: References, outputs: Sequence[str], _: bool) -> Scores:
    pairs = [_label_sets(*example) for example in zip(references, outputs, strict=True)]
    accuracy = percentage(wanted == given for wanted, given in pairs)
    if not _is_paraphrase(references):
        labels = {label for wanted, _ in pairs for label in wanted}
        return {"f1": _mean_f1(pairs, labels), "accuracy": accuracy}
    return {
        "f1": _mean_f1(pairs, {POSITIVE}),
        "accuracy": accuracy,
        "share_same": percentage(POSITIVE in given for _, given in pairs),
        "share_other": percentage(given.isdisjoint((POSITIVE, NEGATIVE)) for _, given in pairs),
    }


def _label_sets(references: Sequence[str], output: str) -> tuple[set[str], set[str]]:
    """The labels wanted and given. Of several right answers, the one given counts, or the first."""
    if isinstance(references[0], LabelSet):
        return set(split_labels(references[0])), set(split_labels(output))
    labels, given = list(map(comparable, references)), comparable(output)
    return {given if given in labels else labels[0]}, {given}


def _mean_f1(pairs: Sequence[tuple[set[str], set[str]]], labels: Collection[str]) -> Score:
    """F1 is a ratio of counts, so an example's part is its first-order effect (delta method)."""
    found = Counter(label for wanted, given in pairs for label in wanted & given)
    named = Counter(label for wanted, given in pairs for label in (*wanted, *given))
    f1 = {label: 2 * found[label] / named[label] for label in labels if named[label]}
    count = max(len(labels), 1)
    value = 100 * math.fsum(f1.values()) / count

    def effect(wanted: set[str], given: set[str]) -> float:
        right, counted = wanted & given, (label for label in (*wanted, *given) if label in f1)
        return math.fsum(((label in right) - f1[label]) / named[label] for label in counted)

    scale = 100 * len(pairs) / count
    return Score(value, [value + scale * effect(*pair) for pair in pairs])


def _is_paraphrase(references: References) -> bool:
    return all(text.strip() in (POSITIVE, NEGATIVE) for texts in references for text in texts)
