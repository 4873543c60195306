"""Whether a backbone still writes text after a little training. A falling loss does not show it."""

from collections.abc import Sequence

from promptrig.config.run_specs import RunSpec
from promptrig.console import say
from promptrig.errors import UserError
from promptrig.network.hardware import choose_hardware
from promptrig.runs.assembly import assemble
from promptrig.runs.faults import memory_for
from promptrig.training.examples import FixedExamples
from promptrig.training.generation import generate
from promptrig.training.loop import cross_entropy, train

# Each is a question, its topic, and the words that the topic replaces in the rewritten question.
TRAINING = (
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
UNSEEN = (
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
BRIEF = {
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
LONGEST_PROMPT = 20
# These move the backbone's own weights, the first of them most.
DIRECT_FAMILIES = ("finetune", "causal", "lora")
# A model whose cross-entropy is lower knows what to write. A random one stays far above this.
LEARNT = 1.5
EMPTY_SHARE = 0.25


def one_for_each_backbone(specs: Sequence[RunSpec]) -> list[RunSpec]:
    """Of the runs that train, the one that changes the backbone most."""

    def reach(spec: RunSpec) -> tuple[bool, ...]:
        return (*(spec.family == family for family in DIRECT_FAMILIES), not spec.tuned_layers)

    trained = sorted((spec for spec in specs if spec.epochs), key=reach)
    return list({(spec.backbone, spec.backbone_revision): spec for spec in trained}.values())


def rehearse(spec: RunSpec) -> str:
    """What it found. Empty outputs are a fault unless too little training can explain them."""
    prompt_length = spec.prompt_length and min(spec.prompt_length, LONGEST_PROMPT)
    brief = spec.model_copy(update=BRIEF | {"prompt_length": prompt_length})
    with memory_for("loading the model"):
        assembly = assemble(brief)
        model, codec = assembly.model.put_on(choose_hardware(spec.precision)), assembly.codec
    examples, steps = FixedExamples(_pairs(TRAINING), codec, ""), 0
    with memory_for("training"):
        if model.trained_weights():
            steps = train(model, examples, None, brief, lambda _: None).steps
        has_learnt = cross_entropy(model, examples, brief) < LEARNT
    with memory_for("generating"):
        outputs = generate(model, codec.sources([source for source, _ in _pairs(UNSEEN)]), brief)
    empty = codec.decode(outputs).count("")
    found = f"{empty} of {len(outputs)} outputs are empty after {steps} steps of {spec.method}"
    if empty < EMPTY_SHARE * len(outputs):
        return found
    # A random model may write nothing but spaces, which show between two words.
    word = codec.targets(["a"])[0].tolist()
    framed = codec.decode([word * 2, *([*word, *tokens, *word] for tokens in outputs)])
    if has_learnt or (len(set(framed)) == 1 and spec.family in DIRECT_FAMILIES):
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
