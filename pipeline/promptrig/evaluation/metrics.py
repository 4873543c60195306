"""The table of metrics. Scores run from 0 to 100."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from types import SimpleNamespace
from typing import Any, NamedTuple

from promptrig.data.label_sets import LabelSet, split_labels
from promptrig.data.splitting import comparable
from promptrig.errors import UserError, suggestion
from promptrig.evaluation import translation
from promptrig.evaluation.translation import References
from promptrig.evaluation.words import is_unspaced, words

ROUGE = ("rouge2", "rougeL")
POSITIVE, NEGATIVE = "same", "different"
ROUGE_WORDS = {"rouge2": 2, "rougeL": 1, "rougeLsum": 1}
SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])")
NOTABLE_SHARE = 0.05
# Far more than any output. ROUGE-L's time and memory grow with the product of two lengths.
MAX_CHARACTERS_SCORED = 1_000_000

Pairs = list[tuple[str, str]]
# An example's right answer, or several of which any is right.
Reference = str | Sequence[str]


class Score(NamedTuple):
    value: float
    # Each example's part in the value, which is their mean. Intervals are made from these.
    by_example: list[float]
    # Whether it rests on so few examples that their parts understate how far it could move.
    sparse: bool = False


@dataclass(frozen=True, kw_only=True)
class Metric:
    title: str
    # From pairs of a reference and an output: this metric by its name, and any reported beside it.
    # Of several references, the one that gives an example its highest score counts.
    compute: Callable[[Pairs], dict[str, Score]] | None = None
    # It replaces `compute` on a user's task, where the papers' way suits English alone.
    compute_any_script: Callable[[Pairs], dict[str, Score]] | None = None
    # In place of `compute`, for a metric that is no mean: from all references and all outputs.
    compute_corpus: Callable[[References, Sequence[str]], dict[str, Score]] | None = None
    # Whether targets are labels. Each answer is then right or wrong, and the trivial baseline is
    # the most common label. Otherwise it is a copy of the source.
    labels: bool = False
    # The metrics that a table shows for a task with this one. The default is this one alone.
    columns: tuple[str, ...] = ()
    # From the references: what a reader needs to know to understand or repeat the score.
    notes: Callable[[Sequence[Reference]], list[str]] = lambda _: []


def get_metric(name: str) -> Metric:
    if name not in METRICS:
        raise UserError(f"There is no metric {name}. {suggestion(name, METRICS)}")
    return METRICS[name]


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
) -> dict[str, Score]:
    entry, listed = get_metric(metric), _listed(references)
    outputs = [text[:MAX_CHARACTERS_SCORED] for text in outputs]
    if entry.compute_corpus:
        return entry.compute_corpus(listed, outputs)
    compute = (entry.compute_any_script if any_script else None) or entry.compute
    assert compute is not None, f"{metric} needs compute or compute_corpus."
    examples = zip(listed, outputs, strict=True)
    scores = compute([(text, output) for texts, output in examples for text in texts])
    if all(len(texts) == 1 for texts in listed):
        return scores
    return {name: _best_match(each, listed) for name, each in scores.items()}


def _listed(references: Sequence[Reference]) -> References:
    listed = [[each] if isinstance(each, str) else list(each) for each in references]
    if not all(listed):
        raise UserError(f"Example {listed.index([]) + 1} has no reference to be scored against.")
    return [[type(text)(text[:MAX_CHARACTERS_SCORED]) for text in texts] for texts in listed]


def _best_match(by_pair: Score, references: References) -> Score:
    ends = accumulate(map(len, references), initial=0)
    best = [max(by_pair.by_example[start:end]) for start, end in pairwise(ends)]
    return Score(math.fsum(best) / len(best), best)


def percentage(fractions: Iterable[float]) -> Score:
    listed = list(fractions)
    return Score(100 * math.fsum(listed) / len(listed), [100.0 * each for each in listed])


def _rouge(
    pairs: Pairs, any_script: bool = False, names: Sequence[str] = ROUGE
) -> dict[str, Score]:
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
    scores = [scorer.score(reference, output) for reference, output in pairs]
    return {name: percentage(each[name].fmeasure for each in scores) for name in names}


def _rouge_lsum(pairs: Pairs, any_script: bool = False) -> dict[str, Score]:
    """rouge-score takes a sentence from each line, and many models write no line breaks."""

    def lines(text: str) -> str:
        return text if "\n" in text.strip() else SENTENCE_END.sub("\n", text)

    by_line = [(lines(reference), lines(output)) for reference, output in pairs]
    return _rouge(by_line, any_script, ["rougeLsum"])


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


def _pooled(scorer: Any, references: References, outputs: Sequence[str]) -> Score:
    counts = translation.count_matches(scorer, references, outputs)
    return Score(*translation.jackknife(scorer, counts))


def _bleu(references: References, outputs: Sequence[str]) -> dict[str, Score]:
    return {"bleu": _pooled(translation.bleu(references), references, outputs)}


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


def _chrf(references: References, outputs: Sequence[str]) -> dict[str, Score]:
    return {"chrf": _pooled(translation.chrf(), references, outputs)}


def _chrf_notes(references: Sequence[Reference]) -> list[str]:
    signature = translation.signature(translation.chrf(), listed := _listed(references))
    return [f"chrF is sacreBLEU's, with the signature {signature}.", *_accent_notes(listed)]


def _accuracy(pairs: Pairs) -> dict[str, Score]:
    named = (_label_sets([reference], output) for reference, output in pairs)
    return {"accuracy": percentage(wanted == given for wanted, given in named)}


def _f1(references: References, outputs: Sequence[str]) -> dict[str, Score]:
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


def _f1_notes(references: Sequence[Reference]) -> list[str]:
    if _is_paraphrase(_listed(references)):
        return []
    return ["F1 is the plain mean of each test label's F1."]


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


METRICS = {
    "rouge2": Metric(
        title="ROUGE-2",
        compute=_rouge,
        compute_any_script=partial(_rouge, any_script=True),
        columns=ROUGE,
        notes=partial(_rouge_notes, "rouge2"),
    ),
    "rougeL": Metric(
        title="ROUGE-L",
        compute=_rouge,
        compute_any_script=partial(_rouge, any_script=True),
        columns=ROUGE,
        notes=partial(_rouge_notes, "rougeL"),
    ),
    "rougeLsum": Metric(
        title="ROUGE-Lsum",
        compute=_rouge_lsum,
        compute_any_script=partial(_rouge_lsum, any_script=True),
        notes=partial(_rouge_notes, "rougeLsum"),
    ),
    "accuracy": Metric(title="Accuracy", compute=_accuracy, labels=True),
    "f1": Metric(title="F1", compute_corpus=_f1, labels=True, notes=_f1_notes),
    "bleu": Metric(title="BLEU", compute_corpus=_bleu, notes=_bleu_notes),
    "chrf": Metric(title="chrF", compute_corpus=_chrf, notes=_chrf_notes),
}
