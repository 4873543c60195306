"""The settings that a run takes from its data: its lengths, and the form of its answers."""

import heapq
import json
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from promptrig.models.base import max_positions, own_end_tokens
from promptrig.models.formatting import MAX_CHARACTERS_PER_TOKEN, Formatter, reply_of, text_of
from promptrig.models.languages import check_languages
from promptrig.models.loading import (
    cache_first,
    load_backbone,
    load_config,
    load_generation_config,
    load_tokenizer,
)
from promptrig.models.refs import ModelRef, find_model
from promptrig.models.tokenizer import TEXTS_AT_ONCE, Example, TextTokenizer, as_a_user_s_mistake
from promptrig.specs import RunSpec, TextForm

# One stray document should not take a model with a million positions to its limit.
LONGEST_DEFAULT = 8192
# New texts may be somewhat longer than any in the data.
HEADROOM, LENGTH_STEP = 1.25, 64
# Only the longest examples are written out in full.
MEASURED_EXAMPLES = 100
STARTS_TRIED, START_CHARACTERS = 1000, 16
# A cue gives up its last characters if they share a token with this share of the answers.
MIN_OVERLAPPING = 0.1
# Pretraining leaves the tokens that it never shows with all but the same vector.
UNTRAINED_DISTANCE = 0.1
INDENTATION = re.compile(r"\s\s|[^\S ]")


def fit_to_data(spec: RunSpec, examples: Sequence[Example], weights: bool = True) -> RunSpec:
    """`examples` are all of training and validation, so every seed gets the same.

    With `weights`, it may load the model to see whether it knows its chat template.
    """
    ref = find_model(spec.backbone, spec.backbone_revision)
    check_languages(cache_first(load_tokenizer, ref), spec)
    answers = [text_of(answer) for _, answer in examples]
    form = TextForm(
        conversations=any(_has_conversation(source) for source, _ in examples),
        indented=not spec.score_labels and any(map(INDENTATION.match, answers)),
        line_breaks=max(map(_line_breaks, answers), default=0),
    )
    tokenizer = _unlimited(spec, form)
    if (formatter := tokenizer.formatter) and tokenizer.decoder_only:
        # A label is chosen at once, so nothing may be taught before it.
        replies = [] if spec.score_labels else [reply_of(answer) for _, answer in examples]
        with as_a_user_s_mistake():
            reasoning_end = next(filter(None, map(formatter.end_of_reasoning, replies)), "")
        found = {
            "thinking": any(map(formatter.thinks, replies)),
            "reasoning_end": reasoning_end,
            "overlap": _overlap(tokenizer, formatter, answers, bool(spec.score_labels)),
            "ends_turns": not (weights and _never_learnt(ref, tokenizer, formatter.end_of_turn)),
        }
        form = form.model_copy(update=found)
    lengths = _lengths(spec, ref, _unlimited(spec, form), examples) if spec.open_lengths else {}
    return spec.model_copy(update={**lengths, "open_lengths": None, "text_form": form})


def tokenizer_for(spec: RunSpec) -> TextTokenizer:
    """A run's own, but for the positions that a prompt takes. No weights are fetched."""
    ref = find_model(spec.backbone, spec.backbone_revision)
    config, longest = cache_first(load_config, ref), spec.max_source_length
    if limit := max_positions(config):
        answer = spec.max_target_length if ref.architecture.decoder_only else 0
        longest = min(longest, limit - answer)
    return TextTokenizer(cache_first(load_tokenizer, ref), config, spec, longest)


def _unlimited(spec: RunSpec, form: TextForm) -> TextTokenizer:
    ref = find_model(spec.backbone, spec.backbone_revision)
    lengths = dict.fromkeys(("max_source_length", "max_target_length"), LONGEST_DEFAULT)
    wide = spec.model_copy(update={**lengths, "text_form": form})
    return TextTokenizer(cache_first(load_tokenizer, ref), cache_first(load_config, ref), wide)


def _has_conversation(source: Any) -> bool:
    fields = source.values() if isinstance(source, Mapping) else [source]
    return any(isinstance(field, list) for field in fields)


def _line_breaks(answer: str) -> int:
    return sum(breaks in answer.strip() for breaks in ("\n", "\n\n"))


def _overlap(
    tokenizer: TextTokenizer, formatter: Formatter, answers: list[str], are_labels: bool
) -> str:
    """In SmolLM2, for one, a line break and the indentation after it are one token."""
    starts = Counter((text.strip() if are_labels else text)[:START_CHARACTERS] for text in answers)
    tried, overlaps = dict(starts.most_common(STARTS_TRIED)), Counter[str]()
    cue = formatter.source(formatter.any_input)[0]
    for start, count in tried.items():
        if len(kept := formatter.example(formatter.any_input, start)[0]) < len(cue):
            whole, before = tokenizer.decode([cue, kept], special=True)
            overlaps[whole[len(before) :]] += count
    # Every label must follow the same tokens.
    if not are_labels and overlaps.total() < MIN_OVERLAPPING * sum(tried.values()):
        return ""
    return max(overlaps, key=len, default="")


def _never_learnt(ref: ModelRef, tokenizer: TextTokenizer, end_of_turn: str) -> bool:
    """Some base models ship a chat template. No adapter could make them write its end token."""
    if not end_of_turn:
        return False
    token, own = tokenizer.end_tokens[0], cache_first(load_generation_config, ref)
    if token in (tokenizer.pretrained.eos_token_id, *own_end_tokens(own)):
        return False
    backbone = cache_first(lambda each: load_backbone(each, as_stored=True), ref)
    head = backbone.get_output_embeddings().weight.detach()
    if token >= len(head):
        return False
    vector = head[token].float()
    near = sum(
        int(((rows.float() - vector).norm(dim=1) <= UNTRAINED_DISTANCE * vector.norm()).sum())
        for rows in head.split(TEXTS_AT_ONCE)
    )
    return near > 1


def _lengths(
    spec: RunSpec, ref: ModelRef, tokenizer: TextTokenizer, examples: Sequence[Example]
) -> dict[str, int]:
    """The profile's lengths, or more where the data needs it, within the model's positions."""
    source, target = _longest(tokenizer, examples)
    positions = max_positions(cache_first(load_config, ref))
    # A model with relative positions has only its tokenizer's word for what it was trained on.
    limit = positions or int(tokenizer.pretrained.model_max_length)
    open_ = spec.open_lengths or ()
    source_length, target_length = spec.max_source_length, spec.max_target_length
    if "max_target_length" in open_:
        target_length = _with_headroom(target, target_length)
        room = limit - spec.tuning.virtual_tokens()
        if not tokenizer.decoder_only:
            target_length = min(target_length, room if positions else max(limit, target))
        elif source + target_length > room:
            target_length = min(target_length, max(room // 2, min(target, room - source)))
    if "max_source_length" in open_:
        room = limit - (target_length if tokenizer.decoder_only else 0)
        if spec.in_context:  # Its examples need positions too.
            room = min(room, max(source_length, room // 2))
        source_length = min(_with_headroom(source, source_length), max(room, 1))
    lengths = {"max_source_length": source_length, "max_target_length": target_length}
    return lengths | ({"max_new_tokens": target_length} if "max_new_tokens" in open_ else {})


def _with_headroom(needed: int, usual: int) -> int:
    if needed <= usual:
        return usual
    return min(math.ceil(HEADROOM * needed / LENGTH_STEP) * LENGTH_STEP, LONGEST_DEFAULT)


def _longest(tokenizer: TextTokenizer, examples: Sequence[Example]) -> tuple[int, int]:
    """In tokens, of a source and of a target."""

    def size(value: Any) -> int:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return len(text[: MAX_CHARACTERS_PER_TOKEN * LONGEST_DEFAULT].encode())

    inputs = heapq.nlargest(MEASURED_EXAMPLES, (source for source, _ in examples), key=size)
    answers = sorted((answer for _, answer in examples), key=size, reverse=True)
    target = 0
    # No token is shorter than a byte, so the shorter answers need not be tried.
    for first in range(0, len(answers), MEASURED_EXAMPLES):
        if size(answers[first]) < max(target, LENGTH_STEP) and first:
            break
        chunk = tokenizer.targets(answers[first : first + MEASURED_EXAMPLES])
        target = max(target, *map(len, chunk))
    return max(map(len, tokenizer.sources(inputs)), default=0), target
