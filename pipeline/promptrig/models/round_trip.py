"""Whether a model can read a task's sources and write its targets, by its tokenizer alone."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence

from promptrig.data.prepared import Row
from promptrig.errors import UserError
from promptrig.models.tokenizer import TextTokenizer
from promptrig.specs import RunSpec

# Of each split or file. More would delay every run, and show nothing new.
MAX_ROWS_CHECKED = 10_000
# Real text has a stray character here and there, which costs a model next to nothing.
MAX_LOST_SHARE, FEW_ROWS = 0.05, 3
OTHER_BACKBONE_ADVICE = (
    "A backbone with a byte-level tokenizer writes any text, such as facebook/bart-base or "
    "HuggingFaceTB/SmolLM2-135M-Instruct."
)
SHOWN_BEFORE, SHOWN_AFTER = 20, 30


def check_writable(tokenizer: TextTokenizer, spec: RunSpec, rows: Sequence[Row]) -> None:
    """Refuse a backbone that would learn, and be scored on, many damaged targets."""
    targets = [row["target"] for row in rows]
    if spec.score_labels:
        # A label is chosen and not written, so it need only differ from the others.
        labels = sorted({target.strip() for target in targets})
        by_tokens: dict[bytes, str] = {}
        for label, tokens in zip(labels, tokenizer.targets(labels), strict=True):
            other = by_tokens.setdefault(tokens.tobytes(), label)
            if _characters(other) != _characters(label):
                raise UserError(
                    f"{spec.backbone} reads the labels {other!r:.60} and {label!r:.60} as the same "
                    f"tokens. Reword them, or raise max_target_length. {OTHER_BACKBONE_ADVICE}"
                )
        return
    lost = list(_changed(tokenizer, targets, "target", _characters))
    if len(lost) > max(MAX_LOST_SHARE * len(rows), FEW_ROWS):
        text, returned = _excerpts(*lost[0])
        raise UserError(
            f"{spec.backbone} cannot write {len(lost):,} of {len(rows):,} targets. Its tokenizer "
            f"turns {text!r} into {returned!r}. {OTHER_BACKBONE_ADVICE}"
        )


def round_trip_warnings(
    tokenizer: TextTokenizer, spec: RunSpec, rows: Sequence[Row], total: int
) -> list[str]:
    """`rows` are those to check, of `total` in all."""
    # An output is scored as it is written. A label that is chosen need only be recognisable.
    exact = _characters if spec.score_labels else str.strip
    warnings = []
    for side, verb, form in (("source", "read", _characters), ("target", "write", exact)):
        if changed := list(_changed(tokenizer, [row[side] for row in rows], side, form)):
            sample = f" checked, of {total:,}" if len(rows) < total else ""
            # A lost character matters more than a lost space, and is easier to see.
            worst = min(changed, key=lambda pair: _characters(pair[0]) == _characters(pair[1]))
            text, returned = _excerpts(*worst)
            warnings.append(
                f"Warning: {spec.backbone} cannot {verb} {len(changed):,} of {len(rows):,} "
                f"{side}s{sample}. Its tokenizer turns {text!r} into {returned!r}."
            )
    return warnings


def _changed(
    tokenizer: TextTokenizer, texts: Sequence[str], side: str, form: Callable[[str], str]
) -> Iterator[tuple[str, str]]:
    for text, (returned, truncated) in zip(texts, tokenizer.round_trip(texts, side), strict=True):
        if not truncated:
            survives = form(text) == form(returned)
        else:
            # The last token may hold part of a character. Truncation has a note of its own.
            kept = form(returned.rstrip("\ufffd"))[:-1]
            survives = form(text[: 100 * len(returned) + 100]).startswith(kept)
        if not survives:
            yield text, returned


def _characters(text: str) -> str:
    """Without what tokenizers change on purpose: spaces, case, and variant forms of letters."""
    return "".join(unicodedata.normalize("NFKD", text).casefold().split())


def _excerpts(text: str, returned: str) -> tuple[str, str]:
    """Both around their first difference."""
    text = text.strip()
    pairs = enumerate(zip(text, returned, strict=False))
    at = next((at for at, (one, other) in pairs if one != other), len(returned))
    shown = slice(max(0, at - SHOWN_BEFORE), at + SHOWN_AFTER)
    return text[shown], returned[shown]
