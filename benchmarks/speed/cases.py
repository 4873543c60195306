"""The work that both sides do."""

from dataclasses import dataclass, replace
from typing import Any

from promptrig.methods import known_methods
from promptrig.specs import RunSpec
from promptrig.studies.analogy import METHODS as ANALOGY_METHODS

BATCH = 16
BART, T5, LLAMA = "facebook/bart-base", "google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M"


@dataclass(frozen=True)
class Case:
    title: str
    spec: RunSpec
    # Batches in an epoch, or to generate for.
    batches: int = 2
    generates: bool = False
    # The quicker of transformers' two on a CPU. A GPU takes sdpa.
    cpu_attention: str = "sdpa"
    # This many answered examples go before every source.
    shots: int = 0

    def changed(self, **settings: Any) -> "Case":
        return replace(self, spec=self.spec.model_copy(update=settings))


def _spec(task: str, method: str, **settings: Any) -> RunSpec:
    fixed = (known_methods() | ANALOGY_METHODS)[method]
    paper = "analogy" if task == "analogy" else "own"
    names = {"paper": paper, "profile": "benchmark", "task": task, "method": method}
    usual = {"backbone": BART, "batch_size": BATCH, "max_target_length": 62}
    return RunSpec.model_validate(names | usual | fixed | settings)


def _peft(backbone: str = BART, **config: Any) -> RunSpec:
    return _spec("qrecc", "peft", backbone=backbone, peft=config, learning_rate=1e-3)


PREFIX = _spec("xsum", "prefix_dec_vocab", prompt_length=100, learning_rate=1e-4, epochs=10)
SPC = _spec(
    "qrecc",
    "spc_prompt_vocab",
    prompt_length=100,
    prompt_position="decoder",
    learning_rate=1e-2,
    epochs=10,
    # As the Trainer clips, so that the two sides' losses can be compared.
    joint_clipping=True,
)
ENCODER_PROMPT = {"prompt_length": 120, "prompt_position": "encoder"}
SEARCH = {"num_beams": 4, "max_new_tokens": 32}
# With dropout nothing is kept between epochs, so a few cost as much each as ten.
DROPOUT = {"backbone_dropout": True, "epochs": 2}
SHORT = {"max_source_length": 60}
LLAMA_PROMPT = _spec(
    "qrecc",
    "prompt_vocab",
    backbone=LLAMA,
    prompt_length=100,
    prompt_position="decoder",
    learning_rate=1e-2,
)
FEW_SHOT = _spec("qrecc", "few_shot", backbone=LLAMA, max_new_tokens=32, **SHORT)

CASES = {
    "prefix": Case("Decoder prefix, XSum", PREFIX),
    "spc": Case("SPC decoder prompt, QReCC", SPC),
    "prefix_dropout": Case("Decoder prefix, XSum, dropout", PREFIX, cpu_attention="eager").changed(
        **DROPOUT
    ),
    "spc_dropout": Case("SPC decoder prompt, QReCC, dropout", SPC, cpu_attention="eager").changed(
        **DROPOUT
    ),
    "t5": Case(
        "T5 encoder prompt, MRPC",
        _spec("mrpc", "prompt_vocab", backbone=T5, learning_rate=0.3, **ENCODER_PROMPT),
        batches=6,
    ),
    "analogy": Case(
        "Analogy fine-tuning", _spec("analogy", "any_term"), batches=40, cpu_attention="eager"
    ),
    "search_prefix": Case(
        "Beam search, decoder prefix, QReCC",
        _spec("qrecc", "prefix_dec_vocab", prompt_length=100, **SEARCH),
        generates=True,
        cpu_attention="eager",
    ),
    "search_prompt": Case(
        "Beam search, encoder prompt, QReCC",
        _spec("qrecc", "prompt_vocab", **ENCODER_PROMPT, **SEARCH),
        generates=True,
    ),
    "llama_prompt": Case("Llama prompt, 60 tokens", LLAMA_PROMPT, batches=4).changed(**SHORT),
    "llama_prompt_long": Case("Llama prompt, untruncated", LLAMA_PROMPT),
    "llama_prefix": Case(
        "Llama prefix", _spec("qrecc", "prefix_dec_vocab", backbone=LLAMA, prompt_length=100)
    ),
    "llama_lora": Case(
        "Llama LoRA", _spec("qrecc", "lora", backbone=LLAMA, lora_rank=8, learning_rate=1e-3)
    ),
    "dora": Case("`peft`: DoRA on BART", _peft(peft_type="LORA", use_dora=True), batches=4),
    "ia3": Case("`peft`: IA3 on T5", _peft(T5, peft_type="IA3"), batches=4),
    "llama_vera": Case("`peft`: VeRA on Llama", _peft(LLAMA, peft_type="VERA", r=64)),
    "llama_4_shots": Case("Llama generation, 4 examples", FEW_SHOT, 1, generates=True, shots=4),
    "llama_16_shots": Case("Llama generation, 16 examples", FEW_SHOT, 1, generates=True, shots=16),
}
