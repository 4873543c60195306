"""An export's README: what it is, and the code that gives the run's text."""

from promptrig.export.refusals import WHOLE_MODELS
from promptrig.runs.assembly import Assembly

CARD = """\
# {name}

`{method}` on `{backbone}`, exported by promptrig. With `folder` as this folder's path and `texts`
as a list of sources, this gives what `promptrig predict` gives:

```python
{load}
tokenizer = AutoTokenizer.from_pretrained(folder)
inputs = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
tokens = model.generate(**inputs){new_tokens}
outputs = [text.strip() for text in tokenizer.batch_decode(tokens, skip_special_tokens=True)]
```
"""
WHOLE_MODEL = """\
from transformers import {loader}, AutoTokenizer

model = {loader}.from_pretrained(folder)"""
ADAPTER = """\
from peft import PeftModel
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, GenerationConfig

base = AutoModelForSeq2SeqLM.from_pretrained({base}, dtype="float32")
# The backbone has decoding settings of its own, which the run did not use.
base.generation_config = GenerationConfig.from_pretrained(folder)
model = PeftModel.from_pretrained(base, folder)"""


def card(assembly: Assembly) -> str:
    spec, checkpoint, causal = assembly.spec, assembly.checkpoint, assembly.codec.causal
    if spec.family in WHOLE_MODELS:
        load = WHOLE_MODEL.format(loader=f"AutoModelFor{'Causal' if causal else 'Seq2Seq'}LM")
    else:
        pin = "" if checkpoint.is_folder else f", revision={checkpoint.revision!r}"
        load = ADAPTER.format(base=repr(checkpoint.name) + pin)
    return CARD.format(
        name=spec.name,
        method=spec.method,
        backbone=checkpoint.name,
        load=load,
        new_tokens='[:, inputs["input_ids"].shape[1] :]' if causal else "",
    )
