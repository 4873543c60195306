"""Text to tokens and back."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from promptrig.data.template import Input, Template
from promptrig.errors import UserError
from promptrig.models.architectures import get_architecture
from promptrig.models.base import Tokens, start_tokens
from promptrig.models.formatting import MAX_CHARACTERS_PER_TOKEN, Example, Formatter
from promptrig.specs import RunSpec

TEXTS_AT_ONCE = 1000
# For a decoder-only model on a task without a template, with and without a chat template.
DEFAULT_TEMPLATES = {True: "{source}", False: "{source}\nAnswer:"}
# Where an example meets the next text, the two may tokenise a little differently.
SEAM = 8

# The special tokens before and after a text.
Frame = tuple[list[int], list[int]]


def embedding_count(config: Any) -> int | None:
    text = config if config.is_encoder_decoder else config.get_text_config()
    # Marian may have a second vocabulary for its targets.
    sizes = (getattr(text, name, None) for name in ("vocab_size", "decoder_vocab_size"))
    return max(filter(None, sizes), default=None)


def check_embedded(tokenizer: Any, config: Any, tokens: Sequence[int]) -> None:
    """It goes by the tokens in use, since some working models have a larger tokenizer."""
    count, last = embedding_count(config), max(tokens, default=0)
    if count and last >= count:
        raise UserError(
            f"The data uses the token {tokenizer.convert_ids_to_tokens(last)!r} (id {last}), which "
            f"is past the model's {count} embeddings. Call resize_token_embeddings(len(tokenizer)) "
            "on the model and save it again, or use the tokenizer that it was trained with."
        )


class TextTokenizer:
    def __init__(
        self, tokenizer: Any, config: Any, spec: RunSpec, max_source_length: int | None = None
    ) -> None:
        """Text that spells a special token is plain text, unless the run's sources hold masks."""
        architecture = get_architecture(config.model_type)
        self._tokenizer, self._masks = tokenizer, spec.masking is not None
        self._config = config
        self._exceeds_embeddings = len(tokenizer) > (embedding_count(config) or len(tokenizer))
        self._limits = {
            "source": max_source_length or spec.max_source_length,
            "target": spec.max_target_length,
        }
        self.decoder_only = architecture.decoder_only
        self.frames: dict[str, Frame] = {}
        self.formatter: Formatter | None = None
        # What the decoder reads first, and what ends an output. Training teaches the first end.
        self.start_tokens: tuple[int, ...] = ()
        self.end_tokens: tuple[int, ...] = ()
        if self.decoder_only:
            self._frame_for_decoder(config, spec)
        else:
            self._frame_for_encoder(config, spec)
        self.mask = architecture.mask_token or str(tokenizer.mask_token)
        # By split and side: the texts that were truncated, and those with unknown characters.
        self.truncated: Counter[str] = Counter()
        self.unreadable: Counter[str] = Counter()
        # Besides its unknown token, T5 finds the others in text that spells them.
        special = set(tokenizer.all_special_tokens) - ({self.mask} if self._masks else set())
        self._lost = set(tokenizer.convert_tokens_to_ids(list(special)))
        if self.formatter:
            self._lost -= set(self.formatter.encode(dict.fromkeys(self._names(), ""))[0])
        for side in self._limits:
            if self._room(side) < 1:
                raise UserError(f"max_{side}_length {self._limits[side]} leaves no room for text.")

    def _frame_for_encoder(self, config: Any, spec: RunSpec) -> None:
        self.end_tokens = (config.eos_token_id,)
        if get_architecture(config.model_type).packed_backend:
            # The config's tokens, since some BARTs come with BERT's tokenizer.
            self.start_tokens = start_tokens(config)
            frame = (list(self.start_tokens[1:]), [config.eos_token_id])
            self.frames = {"source": frame, "target": frame}
        else:
            before, after = self._own_frame("text_target")
            self.frames = {
                "source": self._own_frame("text"),
                "target": (before, [config.eos_token_id]),
            }
            # mBART's language code ends a label, and is what its decoder starts from.
            first = after[-1] if len(after) > 1 else start_tokens(config)[0]
            self.start_tokens = (first, *before)
        if spec.template and spec.task_type == "text":
            self._format(spec.template, chat=False)
        elif spec.in_context:
            self._format(DEFAULT_TEMPLATES[False], chat=False)

    def _frame_for_decoder(self, config: Any, spec: RunSpec) -> None:
        tokenizer = self._tokenizer
        if (end := tokenizer.eos_token_id) is None:
            raise UserError(f"The tokenizer of {spec.backbone} has no end token.")
        if spec.task_type == "analogy":
            self.frames, self.end_tokens = {"source": ([end], []), "target": ([], [end])}, (end,)
            return
        chat = bool(tokenizer.chat_template) and spec.chat_template is not False
        # A chat template writes any start token itself.
        self.frames["source"] = ([] if chat else self._own_frame("text")[0], [])
        formatter = self._format(spec.template or DEFAULT_TEMPLATES[chat], chat)
        ends = [formatter.end_of_turn(), end]
        if not chat and spec.family in ("untuned", "few_shot"):
            # A model that only continues text would go on to invent the next example.
            breaks = (tokenizer.encode("." + "\n" * n, add_special_tokens=False) for n in (1, 2))
            ends = [*(each[-1] for each in breaks if tokenizer.decode(each[-1]).isspace()), end]
        self.end_tokens = tuple(dict.fromkeys(each for each in ends if each is not None))
        self.frames["target"] = ([], [self.end_tokens[0]])

    def _own_frame(self, argument: str) -> Frame:
        """The special tokens that the tokenizer adds to its `text` or `text_target`."""
        encoded = self._tokenizer(**{argument: "a"}, return_special_tokens_mask=True)
        tokens, special = encoded["input_ids"], encoded["special_tokens_mask"]
        return tokens[: special.index(0)], tokens[len(tokens) - special[::-1].index(0) :]

    def _format(self, template: str, chat: bool) -> Formatter:
        self.formatter = Formatter(self._tokenizer, Template(template), chat, self._room("source"))
        return self.formatter

    def _names(self) -> Sequence[str]:
        return self.formatter.template.names if self.formatter else ()

    def show(self, examples: Sequence[Example], room: int | None) -> int:
        """Put the examples that fit in `room` tokens before every source. Returns how many."""
        assert self.formatter
        if not (count := self.formatter.show(examples, None if room is None else room - SEAM)):
            raise UserError(
                "The model has too few positions for an example before each input. Lower "
                "max_source_length."
            )
        return count

    def sources(self, inputs: Sequence[Input], label: str = "") -> list[Tokens]:
        if self.formatter:
            return self._framed(map(self.formatter.encode, inputs), "source", label)
        return self._framed(self._encode(cast(Sequence[str], inputs), "source"), "source", label)

    def targets(self, texts: Sequence[str], label: str = "") -> list[Tokens]:
        return self._framed(self._encode(texts, "target"), "target", label)

    def round_trip(self, texts: Sequence[str], side: str) -> Iterator[tuple[str, bool]]:
        """Each source or target as its tokens give it back, and whether it was truncated."""
        for tokens, truncated in self._encode(texts, side):
            yield self.decode([tokens])[0], truncated

    def check_tokens(self, texts: Iterable[str], side: str) -> None:
        """Refuse now what `sources` or `targets` would refuse later."""
        if self._exceeds_embeddings:
            self._framed(self._encode(list(texts), side), side, "")

    def plain(self, text: str) -> list[int]:
        """Its tokens, with nothing around them."""
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, outputs: Sequence[Sequence[int]], special: bool = False) -> list[str]:
        """With `special`, the text is exactly what the tokens hold."""
        options = {"skip_special_tokens": not special, "clean_up_tokenization_spaces": False}
        texts = [self._tokenizer.decode(tokens, **options) for tokens in outputs]
        return texts if special else [text.strip() for text in texts]

    def is_cut_off(self, output: Sequence[int]) -> bool:
        return not any(end in output for end in self.end_tokens)

    def _room(self, side: str) -> int:
        return self._limits[side] - sum(map(len, self.frames[side]))

    def _encode(self, texts: Sequence[str], side: str) -> Iterator[tuple[list[int], bool]]:
        """Each text's tokens, and whether they were truncated."""
        if side == "target" and self.formatter and self.decoder_only:
            texts = [self.formatter.answer_space + text.strip() for text in texts]
        room = self._room(side)
        longest = MAX_CHARACTERS_PER_TOKEN * room
        # Marian has a second vocabulary for its targets.
        argument = "text_target" if side == "target" and not self.decoder_only else "text"
        for first in range(0, len(texts), TEXTS_AT_ONCE):
            chunk = texts[first : first + TEXTS_AT_ONCE]
            pieces = self._tokenizer(
                **{argument: [text[:longest] for text in chunk]},
                add_special_tokens=False,
                split_special_tokens=not self._masks,
                return_attention_mask=False,
                verbose=False,
            )
            for text, tokens in zip(chunk, pieces["input_ids"], strict=True):
                yield tokens[:room], len(tokens) > room or len(text) > longest

    def _framed(
        self, encoded: Iterator[tuple[list[int], bool]], side: str, label: str
    ) -> list[Tokens]:
        before, after = self.frames[side]
        framed = []
        for tokens, truncated in encoded:
            if label and truncated:
                self.truncated[f"{label} {side}s"] += 1
            if label and not self._lost.isdisjoint(tokens):
                self.unreadable[f"{label} {side}s"] += 1
            if self._exceeds_embeddings:
                check_embedded(self._tokenizer, self._config, before + tokens + after)
            framed.append(np.array(before + tokens + after, np.int32))
        return framed
