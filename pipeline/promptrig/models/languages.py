"""The language codes that mBART, NLLB and M2M-100 put on every source and target."""

from contextlib import suppress
from copy import deepcopy
from functools import cache
from typing import Any

from promptrig.errors import UserError, suggestion
from promptrig.models.added_tokens import LANGUAGE_CODE
from promptrig.specs import RunSpec

OPTIONS = "--source-language and --target-language, or source_language and target_language"


def check_languages(tokenizer: Any, spec: RunSpec) -> None:
    """Left unset, the tokenizer would mark every text as English."""
    codes, given = _codes(tokenizer), (spec.source_language, spec.target_language)
    if not codes and any(given):
        raise UserError(f"{spec.backbone} has no language codes. Leave out {OPTIONS}.")
    if codes and not all(given):
        raise UserError(
            f"{spec.backbone} marks each text with its language. Set {OPTIONS}, to codes such as "
            f"{' and '.join(codes[:2])}."
        )
    for code in filter(None, given):
        if code not in codes:
            raise UserError(f"{spec.backbone} has no language {code}. {suggestion(code, codes)}")


def with_languages(tokenizer: Any, spec: RunSpec) -> Any:
    """A stored run without languages keeps the tokenizer's own."""
    if not (spec.source_language or spec.target_language):
        return tokenizer
    check_languages(tokenizer, spec)
    return _told(tokenizer, spec.source_language, spec.target_language)


@cache
def _told(tokenizer: Any, source: str, target: str) -> Any:
    copy = deepcopy(tokenizer)
    copy.tgt_lang, copy.src_lang = target, source
    # Saving writes what the tokenizer was made with.
    copy.init_kwargs |= {"src_lang": source, "tgt_lang": target}
    return copy


def _codes(tokenizer: Any) -> list[str]:
    if not hasattr(tokenizer, "set_src_lang_special_tokens"):
        return []
    with suppress(AttributeError):  # M2M-100's codes differ from their tokens.
        return sorted(tokenizer.lang_code_to_token)
    return sorted(filter(LANGUAGE_CODE.fullmatch, tokenizer.get_vocab()))
