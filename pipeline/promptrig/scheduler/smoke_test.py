"""The preflight's trial runs: does each kind of run fit in memory, and does each model write text?

The preflight runs this module as a script on the training hardware. Its arguments are the specs
of the runs, as JSON.
"""

import gc
import sys
from collections.abc import Sequence
from functools import partial

from promptrig.console import say
from promptrig.errors import UserError
from promptrig.models.hardware import choose_hardware, memory_for, tune_process
from promptrig.runs.model import build_model
from promptrig.runs.processes import Send, run_on_devices
from promptrig.runs.provenance import machine, peak_memory_mb, reset_peak_memory
from promptrig.specs import RunSpec
from promptrig.training.batches import TokenizedExamples, generate
from promptrig.training.loop import cross_entropy, train

# Each is a question, its topic, and the words that the topic replaces in the rewritten question.
TRAIN_TURNS = (
    ("When was it built?", "the Eiffel Tower", "it"),
    ("Where did she grow up?", "Marie Curie", "she"),
    ("How do they find their way home?", "pigeons", "they"),
    ("Is it safe to drink?", "rain water", "it"),
    ("Who discovered it?", "penicillin", "it"),
    ("Why did he leave Vienna?", "Sigmund Freud", "he"),
    ("Can they live in cold water?", "sea turtles", "they"),
    ("What is it made of?", "glass", "it"),
    ("Did she win any prizes?", "Toni Morrison", "she"),
    ("Which countries does it cross?", "the Danube", "it"),
    ("Tell me more about them.", "the Vikings", "them"),
    ("Are they good for the heart?", "walnuts", "they"),
    ("Does it have any moons?", "Mars", "it"),
    ("Was he ever married?", "Isaac Newton", "he"),
    ("How long does it take to grow?", "an oak", "it"),
    ("In which year did it sink?", "the Titanic", "it"),
)
TEST_TURNS = (
    ("Who designed it?", "the Sydney Opera House", "it"),
    ("Do they sleep in winter?", "brown bears", "they"),
    ("Where was he born?", "Charles Darwin", "he"),
    ("Has it ever erupted?", "Mount Fuji", "it"),
    ("What did she write?", "Jane Austen", "she"),
    ("Name some uses of it.", "copper", "it"),
    ("Will they grow in the shade?", "tomatoes", "they"),
    ("How deep is it?", "Lake Baikal", "it"),
)
# Forty steps of four rows, which is enough for BART-large to fall into repeating its start token.
SHORT_TRAINING = {
    "epochs": 10,
    "batch_size": 4,
    "scheduler": "none",
    "warmup": 0.0,
    "spc": False,
    "compile": False,
    "devices_per_run": 1,
    # A task's own limits may leave room for no more than a label.
    "max_source_length": 32,
    "max_target_length": 24,
    "max_new_tokens": 16,
    "min_new_tokens": 0,
}
MAX_PROMPT_LENGTH = 20
# These methods change the backbone's own weights. The first changes the most.
DIRECT_FAMILIES = ("finetune", "causal", "lora")
# Below this cross-entropy a model has fitted the sentences. A random model stays far above it.
FITTED_LOSS = 1.5
MAX_EMPTY_SHARE = 0.25
# The second step needs more memory than the first, which creates the optimiser's state.
STEPS = 2
NEW_TOKENS = 4


def main(arguments: list[str]) -> int:
    specs = list(map(RunSpec.model_validate_json, arguments))
    checks = [(spec.name, spec, _check_memory_on_devices) for spec in specs]
    checks += [(spec.backbone, spec, check_generation) for spec in one_for_each_backbone(specs)]
    for name, spec, check in checks:
        say(f"Trying {name}")
        try:
            found = check(spec)
        except (UserError, OSError) as error:
            say(f"Error: {spec.name}: {error}")
            return 2
        print(f"{name}: {found}", flush=True)
        gc.collect()
    return 0


def check_memory(spec: RunSpec, _: Send | None = None) -> str:
    """Train and generate at full sequence length, and describe the device and the peak memory."""
    hardware = choose_hardware(spec.precision)
    tune_process(hardware)
    reset_peak_memory(hardware.device)
    with memory_for("loading the model"):
        loaded = build_model(spec)
        loaded.model.check_target_fits(spec.max_new_tokens)
        model = loaded.model.put_on(hardware)
    text = " river" * max(spec.max_source_length, spec.max_target_length)
    if spec.epochs and model.trained_weights():
        rows = min(
            spec.batch_size, (spec.micro_batch_size or spec.batch_size) * spec.devices_per_run
        )
        short = spec.model_copy(update={"epochs": STEPS, "batch_size": rows})
        examples = TokenizedExamples([(text, text)] * rows, loaded.tokenizer, "")
        with memory_for("training"):
            train(model, examples, None, short, lambda _: None)
    lengths = dict.fromkeys(
        ("min_new_tokens", "max_new_tokens"), min(NEW_TOKENS, spec.max_new_tokens)
    )
    with memory_for("generating"):
        loaded.generate([text], spec.model_copy(update=lengths))
    device = machine(hardware.device)["device"]
    return f"{peak_memory_mb(hardware.device):,} MB on {device}, {hardware.precision}"


def _check_memory_on_devices(spec: RunSpec) -> str:
    if spec.devices_per_run == 1:
        return check_memory(spec)
    return run_on_devices(spec.devices_per_run, partial(check_memory, spec), lambda _: None)


def one_for_each_backbone(specs: Sequence[RunSpec]) -> list[RunSpec]:
    """For each backbone, the training run that changes the most of its weights."""

    def priority(spec: RunSpec) -> tuple[bool, ...]:
        return (*(spec.family == family for family in DIRECT_FAMILIES), not spec.tuned_layers)

    trained = sorted((spec for spec in specs if spec.epochs), key=priority)
    return list({(spec.backbone, spec.backbone_revision): spec for spec in trained}.values())


def check_generation(spec: RunSpec) -> str:
    """Train briefly, generate, and describe the result.

    Empty outputs are an error, unless too little training can explain them.
    """
    prompt_length = spec.prompt_length and min(spec.prompt_length, MAX_PROMPT_LENGTH)
    short = spec.model_copy(update=SHORT_TRAINING | {"prompt_length": prompt_length})
    with memory_for("loading the model"):
        loaded = build_model(short)
        model, tokenizer = loaded.model.put_on(choose_hardware(spec.precision)), loaded.tokenizer
    examples, steps = TokenizedExamples(_pairs(TRAIN_TURNS), tokenizer, ""), 0
    with memory_for("training"):
        if model.trained_weights():
            steps = train(model, examples, None, short, lambda _: None).steps
        has_fitted = cross_entropy(model, examples, short) < FITTED_LOSS
    with memory_for("generating"):
        outputs = generate(
            model, tokenizer.sources([source for source, _ in _pairs(TEST_TURNS)]), short
        )
    empty = tokenizer.decode(outputs).count("")
    found = f"{empty} of {len(outputs)} outputs are empty after {steps} steps of {spec.method}"
    if empty < MAX_EMPTY_SHARE * len(outputs):
        return found
    # A random model may write only spaces, which become visible between two words.
    word = tokenizer.targets(["a"])[0].tolist()
    framed = tokenizer.decode([word * 2, *([*word, *tokens, *word] for tokens in outputs)])
    if has_fitted or (len(set(framed)) == 1 and spec.family in DIRECT_FAMILIES):
        raise UserError(
            f"{spec.backbone} does not generate text: {found} on ordinary sentences. Its runs "
            "would train to the end, and then score nothing. Try a lower learning_rate, or "
            "another backbone or revision."
        )
    say(f"Warning: {spec.backbone}: {found}. It has not learnt the task yet, so it may recover.")
    return f"{found}, which is too few to judge it"


def _pairs(turns: Sequence[tuple[str, str, str]]) -> list[tuple[str, str]]:
    return [
        (f"{question} We spoke of {topic}.", question.replace(f" {pronoun}", f" {topic}", 1))
        for question, topic, pronoun in turns
    ]


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
