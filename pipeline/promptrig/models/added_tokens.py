"""The special tokens that a checkpoint's author added for its task, such as <triplet> or <hl>."""

import re
from copy import deepcopy
from typing import Any

import numpy as np
from tokenizers import AddedToken

from promptrig.models.formatting import REASONING_TAG

# Those of mBART and NLLB, and those of M2M-100 and PLBART.
LANGUAGE_CODE = re.compile(r"[a-z]{2,3}_[A-Z][A-Za-z]{1,3}|__[A-Za-z_]{2,10}__")
CONTROL = re.compile(rf"<extra_id_\d+>|{LANGUAGE_CODE.pattern}")
# A chat template may put these together from a role's name.
CHAT_CONTROL = re.compile(r"<\|.+\|>")


def with_task_tokens_as_text(tokenizer: Any, generation_config: Any) -> Any:
    """As ordinary added tokens, they are read from a text as one token, and stay in an output."""
    roles = ("bos", "eos", "pad", "decoder_start")
    ids = {each for r in roles for each in np.ravel(getattr(generation_config, f"{r}_token_id"))}
    named = {token.content for id_, token in tokenizer.added_tokens_decoder.items() if id_ in ids}
    named |= {*tokenizer.special_tokens_map.values()}
    chat = str(tokenizer.chat_template or "")

    def is_control(text: str) -> bool:
        if REASONING_TAG.fullmatch(text):  # An answer keeps its reasoning.
            return False
        of_chat = chat and (text in chat or CHAT_CONTROL.fullmatch(text))
        return bool(text in named or CONTROL.fullmatch(text) or of_chat)

    added = tokenizer.added_tokens_decoder.values()
    own = {each.content: each for each in added if each.special and not is_control(each.content)}
    if not own:
        return tokenizer
    tokenizer.extra_special_tokens = [t for t in tokenizer.extra_special_tokens if t not in own]
    options = ("single_word", "lstrip", "rstrip", "normalized")
    tokenizer.add_tokens(
        [
            AddedToken(text, special=False, **{name: getattr(each, name) for name in options})
            for text, each in own.items()
        ]
    )
    # The tokenizers library forgets that a token was special only when it is loaded again.
    return deepcopy(tokenizer)
