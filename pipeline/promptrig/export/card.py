"""An export's README, whose code gives the run's outputs without promptrig."""

from collections.abc import Sequence
from dataclasses import fields
from importlib.metadata import version
from typing import Any

from promptrig.data.template import SEPARATOR
from promptrig.runs.folder import RunFolder
from promptrig.runs.model import LoadedModel

# The copy of `promptrig.models.formatting` in an export.
FORMATTING = "input_format"
CARD = """\
# {name}

`{method}`{backbone}, exported by promptrig. It needs {libraries}.

```text
Input columns: {columns}
Template:      {template}
```

With `folder` as this folder's path and `texts` as {texts}, this gives what
`promptrig predict` gives:

```python
{code}
```
"""
JOINED = f"a list of sources, each its columns joined by `{SEPARATOR!r}`"
MLFLOW = """\
import mlflow
import pandas

outputs = mlflow.pyfunc.load_model(str(folder)).predict(pandas.DataFrame(texts))"""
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
PROMPTED = """\
import sys

from transformers import {loader}, AutoTokenizer, GenerationConfig

sys.path.insert(0, str(folder))
from prompted import Prompted

base = {loader}.from_pretrained({base}, dtype="{dtype}")
base.generation_config = GenerationConfig.from_pretrained(folder)
model = Prompted(base, folder)"""
IN_A_BATCH = """\
inputs = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
tokens = model.generate(**inputs){new_tokens}
outputs = [text.{strip}() for text in tokenizer.batch_decode(tokens, skip_special_tokens=True)]"""
IMPORTS = {True: "import sys\n\nimport torch\n", False: "import torch\n"}
PLAIN_SOURCE = """

def encode(source):
    return tokenizer(source, truncation=True)["input_ids"]
"""
FORMATTED_SOURCE = """
# {module}.py fills in the templates, and shortens a long input, exactly as in training.
sys.path.insert(0, str(folder))
from {module} import Formatter

formatter = Formatter(tokenizer, **{settings}){examples}
FIELDS = {fields}


def encode(source):
    # It is a dict with those keys, their values joined by {separator}, or a list of messages.
    if isinstance(source, str):
        values = source.split({separator}, len(FIELDS) - 1)
        source = dict.fromkeys(FIELDS, "") | dict(zip(FIELDS, values))
    return {start} + formatter.source(source)[0] + {end}
"""
GENERATE = """

def answer(source):
    ids = torch.tensor([encode(source)], device=model.device)
    tokens = model.generate(input_ids=ids, attention_mask=torch.ones_like(ids))[0].tolist()
    return {decoded}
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


def card(run: RunFolder, loaded: LoadedModel, loader: str) -> str:
    """`loader` is the code that loads its kind of folder."""
    ref, tokenizer = loaded.ref, loaded.tokenizer
    pin = "" if ref.is_folder else f", revision={ref.revision!r}"
    load = loader.format(
        loader=ref.architecture.loader,
        base=_literal(ref.name) + pin,
        dtype="bfloat16" if run.record.provenance.too_large_for_fp32 else "float32",
    )
    if tokenizer.formatter or loaded.context.labels:
        load = IMPORTS[bool(tokenizer.formatter)] + load
        use = _encoding(run, loaded) + _answering(loaded) + EACH_TEXT
    else:
        use = IN_A_BATCH.format(
            new_tokens='[:, inputs["input_ids"].shape[1] :]' if tokenizer.decoder_only else "",
            strip=_strip(loaded),
        )
    code = f"{load}\ntokenizer = AutoTokenizer.from_pretrained(folder)\n{use}"
    return _card(run, code, ["transformers", "peft"] if loader == ADAPTER else ["transformers"])


def plain_card(run: RunFolder, code: str) -> str:
    """For a run without a language model."""
    return _card(run, code, ["scikit-learn", "safetensors"])


def mlflow_card(run: RunFolder) -> str:
    serving = (
        "\n`mlflow models serve -m FOLDER` serves it. requirements.txt has all that it needs.\n"
    )
    return _card(run, MLFLOW, ["mlflow"], "a list of dicts with those columns") + serving


def _card(run: RunFolder, code: str, libraries: Sequence[str], texts: str = JOINED) -> str:
    backbone = run.record.provenance.model
    return CARD.format(
        name=run.spec.name,
        method=run.spec.method,
        backbone=f" on `{backbone}`" if backbone else "",
        libraries=" and ".join(f"`{name}=={version(name)}`" for name in libraries),
        columns=_literal(list(run.inputs.columns)),
        template=_literal(run.spec.template if backbone else None),
        texts=texts,
        code=code,
    )


def _encoding(run: RunFolder, loaded: LoadedModel) -> str:
    if not (formatter := loaded.tokenizer.formatter):
        return PLAIN_SOURCE
    settings = {each.name: getattr(formatter, each.name) for each in fields(formatter)}
    del settings["tokenizer"]
    (start, end), shown = loaded.tokenizer.frames["source"], loaded.context.examples
    return FORMATTED_SOURCE.format(
        module=FORMATTING,
        settings=_literal(settings),
        examples=f"\nformatter.show({_literal(shown)}, None)" if shown else "",
        fields=_literal(run.inputs.fields),
        separator=_literal(SEPARATOR),
        start=start,
        end=end,
    )


def _answering(loaded: LoadedModel) -> str:
    causal = loaded.tokenizer.decoder_only
    if not (labels := loaded.context.labels):
        decoded = f"tokenizer.decode(tokens, skip_special_tokens=True).{_strip(loaded)}()"
        return GENERATE.format(
            decoded="formatter.answer(tokens[ids.shape[1] :])" if causal else decoded
        )
    tokens = [each.tolist() for each in loaded.tokenizer.targets(labels)]
    start = list(loaded.model.start_tokens[:1])
    decoder = f", decoder_input_ids=ids.new_tensor([{start} + label[:-1]])"
    return SCORE_LABELS.format(
        labels=_literal(dict(zip(labels, tokens, strict=True))),
        ids="source + label[:-1]" if causal else "source",
        decoder="" if causal else decoder,
    )


def _strip(loaded: LoadedModel) -> str:
    return "rstrip" if loaded.tokenizer.form.indented else "strip"


def _literal(value: Any) -> str:
    """As Python, on one line, and with nothing that could end the README's block of code."""
    return repr(value).replace("`", r"\x60")
