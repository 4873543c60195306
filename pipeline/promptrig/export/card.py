"""An export's README, whose code gives the run's outputs without promptrig."""

from importlib.metadata import version
from typing import Any

from promptrig.data.template import SEPARATOR
from promptrig.models.formatting import MAX_CHARACTERS_PER_TOKEN
from promptrig.runs.folder import RunFolder
from promptrig.runs.model import LoadedModel, is_too_large_for_fp32

CARD = """\
# {name}

`{method}` on `{backbone}`, exported by promptrig. It needs {libraries}.
With `folder` as this folder's path and `texts` as a list of sources, this gives what
`promptrig predict` gives:

```python
{load}
tokenizer = AutoTokenizer.from_pretrained(folder)
{use}
```
"""
WHOLE_MODEL = """\
from transformers import {loader}, AutoTokenizer

model = {loader}.from_pretrained(folder, dtype="{dtype}")"""
ADAPTER = """\
from peft import PeftModel
from transformers import {loader}, AutoTokenizer, GenerationConfig

base = {loader}.from_pretrained({base}, dtype="{dtype}")
# The backbone has decoding settings of its own, which the run did not use.
base.generation_config = GenerationConfig.from_pretrained(folder)
model = PeftModel.from_pretrained(base, folder)"""
IN_A_BATCH = """\
inputs = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
tokens = model.generate(**inputs){new_tokens}
outputs = [text.strip() for text in tokenizer.batch_decode(tokens, skip_special_tokens=True)]"""
IMPORTS = {True: "from bisect import bisect\n\nimport torch\n", False: "import torch\n"}
PLAIN_SOURCE = """

def encode(source):
    return tokenizer(source, truncation=True)["input_ids"]
"""
TEMPLATED_SOURCE = """
# A source is a dict with these keys, or their values joined by {separator}.
FIELDS = {fields}
TEMPLATE = {template}
BEFORE, AFTER = {frame}
SPECIAL = {{*tokenizer.all_special_tokens}}
SPECIAL |= {{each.content for each in tokenizer.added_tokens_decoder.values() if each.special}}


def tokens_of(values, limit):
    text = TEMPLATE.format(*(value[:limit] for value in values)).{trim}
    # Text that spells a special token stays text.
    apart = any(token in text for token in SPECIAL)
    pieces = [BEFORE, text, AFTER] if apart else [BEFORE + text + AFTER]
    options = [{{"add_special_tokens": False, "split_special_tokens": n == 1}} for n in range(3)]
    return [token for piece, o in zip(pieces, options) for token in tokenizer.encode(piece, **o)]


def encode(source):
    if isinstance(source, str):
        source = dict(zip(FIELDS, source.split({separator}, len(FIELDS) - 1)))
    values = [source.get(field, "") for field in FIELDS]
    limit = min(max(map(len, values)), {characters})
    if len(tokens_of(values, limit)) > {room}:
        # The longest fields lose their ends, and the template stays whole.
        limit = bisect(range(limit), {room}, key=lambda n: len(tokens_of(values, n))) - 1
    return {start} + tokens_of(values, limit) + {end}
"""
GENERATE = """

def answer(source):
    ids = torch.tensor([encode(source)], device=model.device)
    tokens = model.generate(input_ids=ids, attention_mask=torch.ones_like(ids)){new_tokens}
    return tokenizer.decode(tokens[0], skip_special_tokens=True).strip()
"""
SCORE_LABELS = """

# The answer is the likeliest of these labels, by their tokens.
LABELS = {labels}


@torch.no_grad()
def log_likelihood(source, label):
    ids = torch.tensor([{ids}], device=model.device)
    logits = model(input_ids=ids, attention_mask=torch.ones_like(ids){decoder}).logits
    return logits[0, -len(label) :].float().log_softmax(1)[range(len(label)), label].sum()


def answer(source):
    tokens = encode(source)
    return max(LABELS, key=lambda name: log_likelihood(tokens, LABELS[name]))
"""
EACH_TEXT = """

outputs = [answer(text) for text in texts]"""


def card(run: RunFolder, loaded: LoadedModel, whole_model: bool) -> str:
    spec, ref, tokenizer = loaded.spec, loaded.ref, loaded.tokenizer
    pin = "" if ref.is_folder else f", revision={ref.revision!r}"
    load = (WHOLE_MODEL if whole_model else ADAPTER).format(
        loader=f"AutoModelFor{'Causal' if tokenizer.decoder_only else 'Seq2Seq'}LM",
        base=_literal(ref.name) + pin,
        dtype="bfloat16" if is_too_large_for_fp32(run) else "float32",
    )
    if tokenizer.formatter or loaded.context.labels:
        load = IMPORTS[bool(tokenizer.formatter)] + load
        use = _encoding(run, loaded) + _answering(loaded) + EACH_TEXT
    else:
        new_tokens = '[:, inputs["input_ids"].shape[1] :]' * tokenizer.decoder_only
        use = IN_A_BATCH.format(new_tokens=new_tokens)
    needed = ("transformers",) if whole_model else ("transformers", "peft")
    libraries = " and ".join(f"`{name}=={version(name)}`" for name in needed)
    names = {"name": spec.name, "method": spec.method, "backbone": ref.name}
    return CARD.format(**names, libraries=libraries, load=load, use=use)


def _encoding(run: RunFolder, loaded: LoadedModel) -> str:
    if not (formatter := loaded.tokenizer.formatter):
        return PLAIN_SOURCE
    fields, template = run.inputs.fields, formatter.template
    literals = [text.replace("{", "{{").replace("}", "}}") for text in template.literals]
    slots = [f"{{{fields.index(name)}}}" for name in template.slots]
    start, end = loaded.tokenizer.frames["source"]
    return TEMPLATED_SOURCE.format(
        separator=_literal(SEPARATOR),
        fields=_literal(fields),
        template=_literal("".join(map(str.__add__, literals, [*slots, ""]))),
        frame=_literal(tuple(formatter.frame)),
        trim="strip()" if formatter.chat else 'rstrip(" ")',
        characters=MAX_CHARACTERS_PER_TOKEN * formatter.room,
        room=formatter.room,
        start=start,
        end=end,
    )


def _answering(loaded: LoadedModel) -> str:
    causal = loaded.tokenizer.decoder_only
    if not (labels := loaded.context.labels):
        return GENERATE.format(new_tokens="[:, ids.shape[1] :]" * causal)
    tokens = [each.tolist() for each in loaded.tokenizer.targets(labels)]
    start = list(loaded.model.start_tokens[:1])
    decoder = f", decoder_input_ids=ids.new_tensor([{start} + label[:-1]])"
    return SCORE_LABELS.format(
        labels=_literal(dict(zip(labels, tokens, strict=True))),
        ids="source + label[:-1]" if causal else "source",
        decoder="" if causal else decoder,
    )


def _literal(value: Any) -> str:
    """As Python, on one line, and with nothing that could end the README's block of code."""
    return repr(value).replace("`", r"\x60")
