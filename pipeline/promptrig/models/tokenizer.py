"""Text to tokens and back."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from promptrig.data.template import Input, Target, Template
from promptrig.errors import UserError
from promptrig.models.architectures import get_architecture
from promptrig.models.base import Tokens, end_token, start_tokens
from promptrig.models.formatting import (
    MAX_CHARACTERS_PER_TOKEN,
    FormatError,
    Formatter,
    text_of,
    transcript,
)
from promptrig.models.languages import with_languages
from promptrig.specs import RunSpec, TextForm

TEXTS_AT_ONCE = 1000
# For a decoder-only model on a task without a template, with and without a chat template.
DEFAULT_TEMPLATES = {True: "{source}", False: "{source}\nAnswer:"}
# Where an example meets the next text, the two may tokenise a little differently.
SEAM = 8

# The special tokens before and after a text.
Frame = tuple[list[int], list[int]]
Example = tuple[Input, Target]
# A text's tokens, and whether they were truncated.
Encoded = tuple[list[int], bool]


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


@contextmanager
def as_a_user_s_mistake() -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise UserError(str(error)) from None


@cache
def _tokens_holding(tokenizer: Any, text: str) -> tuple[int, ...]:
    texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    return tuple(token for token, each in enumerate(texts) if text in each)


class TextTokenizer:
    def __init__(
        self,
        tokenizer: Any,
        config: Any,
        spec: RunSpec,
        max_source_length: int | None = None,
        own_ends: Sequence[int] = (),
    ) -> None:
        """Text that spells a special token is plain text, unless the run's sources hold masks.

        `own_ends` are the end tokens in the model's generation config.
        """
        architecture = get_architecture(config.model_type)
        self.pretrained = tokenizer = with_languages(tokenizer, spec)
        self._config, self._spec, self._masks = config, spec, spec.masking is not None
        self.form = spec.text_form or TextForm()
        count = embedding_count(config) or len(tokenizer)
        self._exceeds_embeddings = len(tokenizer) > count
        self._limits = {
            "source": max_source_length or spec.max_source_length,
            "target": spec.max_target_length,
        }
        self.decoder_only = architecture.decoder_only
        self.frames: dict[str, Frame] = {}
        self.formatter: Formatter | None = None
        # The most tokens that examples in context add to a source.
        self.context_length = 0
        # What the decoder reads first, and what ends an output. Training teaches the first end.
        self.start_tokens: tuple[int, ...] = ()
        # The text at which an answer ends, where the model knows no token for that.
        self._stop = ""
        ends = self._frame_for_decoder() if self.decoder_only else self._frame_for_encoder()
        ends += [token for token in own_ends if token < count and self.form.version > 1]
        self.end_tokens = tuple(dict.fromkeys(ends))
        self.mask = architecture.mask_token or str(tokenizer.mask_token)
        # By split and side: the texts that were truncated, and those with unknown characters.
        self.truncated: Counter[str] = Counter()
        self.unreadable: Counter[str] = Counter()
        # Besides its unknown token, T5 finds the others in text that spells them.
        special = set(tokenizer.all_special_tokens) - ({self.mask} if self._masks else set())
        self._lost = set(tokenizer.convert_tokens_to_ids(list(special)))
        if self.formatter:
            self._lost -= set(self.formatter.source(self.formatter.blank)[0])
        for side in self._limits:
            if self._room(side) < 1:
                raise UserError(f"max_{side}_length {self._limits[side]} leaves no room for text.")

    def _frame_for_encoder(self) -> list[int]:
        config, spec = self._config, self._spec
        architecture, end = get_architecture(config.model_type), end_token(config)
        if architecture.starts_with_bos or (architecture.packed_backend and self.form.version == 1):
            # The config's tokens, since some BARTs come with BERT's tokenizer.
            self.start_tokens = start_tokens(config)
            self.frames = dict.fromkeys(self._limits, (list(self.start_tokens[1:]), [end]))
        else:
            before, after = self._own_frame("text_target")
            opening, closing = self._own_frame("text")
            # A T5 reads an end token, whichever tokenizer it comes with.
            closing = closing or ([end] if architecture.packed_backend else [])
            self.frames = {"source": (opening, closing), "target": (before, [end])}
            # mBART's language code ends a label, and is what its decoder starts from.
            first = after[-1] if len(after) > 1 else start_tokens(config)[0]
            if self.form.version == 1 and getattr(config, "decoder_start_token_id", None) is None:
                first = after[-1] if len(after) > 1 else end
            self.start_tokens = (first, *before)
        if spec.template and spec.task_type == "text":
            self._format(spec.template, chat=False)
        elif spec.in_context or self.form.conversations:
            self._format(DEFAULT_TEMPLATES[not spec.in_context], chat=False)
        return [end]

    def _frame_for_decoder(self) -> list[int]:
        tokenizer, spec = self.pretrained, self._spec
        if (end := tokenizer.eos_token_id) is None:
            raise UserError(f"The tokenizer of {spec.backbone} has no end token.")
        if spec.task_type == "analogy":
            self.frames = {"source": ([end], []), "target": ([], [end])}
            return [end]
        chat = bool(tokenizer.chat_template) and spec.chat_template is not False
        # A chat template writes any start token itself.
        self.frames["source"] = ([] if chat else self._own_frame("text")[0], [])
        formatter = self._format(spec.template or DEFAULT_TEMPLATES[chat], chat)
        ends = [end]
        if formatter.end_of_turn:
            turn = tokenizer.convert_tokens_to_ids(formatter.end_of_turn)
            ends = [turn, end] if self.form.ends_turns else [end, turn]
        if not chat and not spec.tuning.trains:
            ends = self._line_ends(end)
        self.frames["target"] = ([], ends[:1])
        return ends

    def _line_ends(self, end: int) -> list[int]:
        """A model that only continues text would go on to invent the next example."""
        tokenizer, form = self.pretrained, self.form
        if form.version == 1:
            last = (self.plain("." + "\n" * count)[-1] for count in (1, 2))
            return [*(token for token in last if tokenizer.decode(token).isspace()), end]
        self._stop = "\n" * (form.line_breaks + 1) if form.line_breaks < 2 else ""
        # The model may have to write the cue's own line break. Then only the text is cut.
        if not self._stop or ("\n" in form.overlap and not self._spec.score_labels):
            return [end]
        breaks, own = _tokens_holding(tokenizer, self._stop), self.plain("a" + self._stop)[-1]
        # To such a model, a label is likely if a line break follows it.
        return [own if own in breaks else end, end, *breaks]

    def _own_frame(self, argument: str) -> Frame:
        """The special tokens that the tokenizer adds to its `text` or `text_target`."""
        encoded = self.pretrained(**{argument: "a"}, return_special_tokens_mask=True)
        tokens, special = encoded["input_ids"], encoded["special_tokens_mask"]
        return tokens[: special.index(0)], tokens[len(tokens) - special[::-1].index(0) :]

    def _format(self, text: str, chat: bool) -> Formatter:
        template, room = Template(text), self._room("source")
        form = self.form.model_dump(exclude={"conversations", "line_breaks", "ends_turns"})
        with as_a_user_s_mistake():
            self.formatter = Formatter(
                self.pretrained,
                template.literals,
                template.slots,
                chat,
                self.decoder_only,
                room,
                **form,
            )
        return self.formatter

    @property
    def _joins(self) -> Formatter | None:
        """The formatter, where an answer continues its source's text."""
        return self.formatter if self.decoder_only and self.form.version > 1 else None

    def show(self, examples: Sequence[Example], room: int | None) -> int:
        """Put the examples that fit in `room` tokens before every source. Returns how many."""
        assert self.formatter
        with as_a_user_s_mistake():
            count = self.formatter.show(examples, None if room is None else room - SEAM)
        if not count:
            raise UserError(
                "The model has too few positions for an example before each input. Lower "
                "max_source_length."
            )
        self.context_length = len(self.formatter.source(self.formatter.blank)[0]) + SEAM
        return count

    def sources(self, inputs: Sequence[Input], label: str = "") -> list[Tokens]:
        """What the model reads before it answers."""
        if self.formatter:
            with as_a_user_s_mistake():
                return self._framed(map(self.formatter.source, inputs), "source", label)
        texts = [transcript(each) for each in inputs if isinstance(each, str | list)]
        return self._framed(self._encode(texts, "source"), "source", label)

    def targets(self, answers: Sequence[Target], label: str = "") -> list[Tokens]:
        """As they follow any input. Labels are scored so."""
        if formatter := self._joins:
            return self.examples([(formatter.any_input, each) for each in answers], label)[1]
        texts = [text_of(self._trimmed(each)) for each in answers]
        if self.formatter and self.decoder_only:
            texts = [self.formatter.gap + text.strip() for text in texts]
        return self._framed(self._encode(texts, "target"), "target", label)

    def examples(
        self, pairs: Sequence[Example], label: str = ""
    ) -> tuple[list[Tokens], list[Tokens]]:
        """The sources and targets that training uses."""
        if not (formatter := self._joins):
            sources = self.sources([source for source, _ in pairs], label)
            return sources, self.targets([answer for _, answer in pairs], label)
        room, turn = self._room("target"), self.plain(formatter.end_of_turn)
        read, written = [], []
        for given, answer in pairs:
            with as_a_user_s_mistake():
                source, target, shortened = formatter.example(given, self._trimmed(answer))
            # The frame adds the end token.
            target = target[:-1] if turn and target[-1:] == turn else target
            read.append((source, shortened))
            written.append((target, len(target) > room))
        return self._framed(read, "source", label), self._framed(written, "target", label)

    def _trimmed(self, answer: Target) -> Target:
        answer = text_of(answer).strip() if self._spec.score_labels else answer
        if not isinstance(answer, str):
            return answer
        return answer[: MAX_CHARACTERS_PER_TOKEN * self._limits["target"]]

    def round_trip(self, texts: Sequence[str], side: str) -> Iterator[tuple[str, bool]]:
        """Each source or target as its tokens give it back, and whether it was truncated."""
        for tokens, truncated in self._encode(texts, side):
            yield self.decode([tokens[: self._room(side)]])[0], truncated

    def check_tokens(self, texts: Iterable[str], side: str) -> None:
        """Refuse now what `sources` or `targets` would refuse later."""
        if self._exceeds_embeddings:
            self._framed(self._encode(list(texts), side), side, "")

    def plain(self, text: str) -> list[int]:
        """Its tokens, with nothing around them."""
        return list(self.pretrained.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, outputs: Sequence[Sequence[int]], special: bool = False) -> list[str]:
        """With `special`, the text is exactly what the tokens hold."""
        options = {"skip_special_tokens": not special, "clean_up_tokenization_spaces": False}
        texts = [self.pretrained.decode(tokens, **options) for tokens in outputs]
        return texts if special else [text.strip() for text in texts]

    def exact_texts(self, source: list[int], target: list[int]) -> tuple[str, str]:
        """With their special tokens. A decoder-only model's two are the parts of one text."""
        read, written, both = self.decode([source, target, source + target], special=True)
        return read, both.removeprefix(read) if self.decoder_only else written

    def answer(self, output: Sequence[int]) -> tuple[str, bool]:
        """The text of what the model wrote, and whether it was cut off before its end."""
        ended = bool(output) and output[-1] in self.end_tokens
        if self.formatter and self.decoder_only:
            text = self.formatter.answer(output)
        elif self.form.indented:
            options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
            text = self.pretrained.decode(output, **options).rstrip()
        else:
            (text,) = self.decode([output])
        if self._stop and self._stop in text:
            return text.partition(self._stop)[0].rstrip(), False
        return text, not ended

    def _room(self, side: str) -> int:
        return self._limits[side] - sum(map(len, self.frames[side]))

    def _encode(self, texts: Sequence[str], side: str) -> Iterator[Encoded]:
        room = self._room(side)
        longest = MAX_CHARACTERS_PER_TOKEN * room
        # Marian has a second vocabulary for its targets.
        argument = "text_target" if side == "target" and not self.decoder_only else "text"
        for first in range(0, len(texts), TEXTS_AT_ONCE):
            chunk = texts[first : first + TEXTS_AT_ONCE]
            pieces = self.pretrained(
                **{argument: [text[:longest] for text in chunk]},
                add_special_tokens=False,
                split_special_tokens=not self._masks,
                return_attention_mask=False,
                verbose=False,
            )
            for text, tokens in zip(chunk, pieces["input_ids"], strict=True):
                kept = tokens[:room] if side == "source" else tokens
                yield kept, len(tokens) > room or len(text) > longest

    def _framed(self, encoded: Iterable[Encoded], side: str, label: str) -> list[Tokens]:
        before, after = self.frames[side]
        framed = []
        for tokens, truncated in encoded:
            whole = before + tokens + after
            if truncated and side == "target":
                # An end token would teach the model to stop there. The papers' tasks keep theirs.
                end = [] if self._spec.protocol.fits_data else after
                whole = (before + tokens)[: self._limits[side] - len(end)] + end
            if label and truncated:
                self.truncated[f"{label} {side}s"] += 1
            if label and self._has_lost(tokens):
                self.unreadable[f"{label} {side}s"] += 1
            if self._exceeds_embeddings:
                check_embedded(self.pretrained, self._config, whole)
            framed.append(np.array(whole, np.int32))
        return framed

    def _has_lost(self, tokens: list[int]) -> bool:
        if self.formatter and self.formatter.chat:
            # Each role, and each call of a tool, may have control tokens of its own.
            unknown = self.pretrained.unk_token_id
            return unknown in self._lost and unknown in tokens
        return not self._lost.isdisjoint(tokens)
