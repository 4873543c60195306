"""What a stage is asked to do, with every value resolved: its data, its model and its training.

A setting that a run does not use is None in its spec. Methods and losses declare their own.
"""

import math
from typing import Any, Literal

from pydantic import ConfigDict, model_validator

from promptrig.extensions import Loss, Method
from promptrig.registry import LOSSES, METHODS, METRICS
from promptrig.settings import Spec, setting, settings_of

Origin = Literal["download", "folder", "sample"]


class Sizes(Spec):
    """The maximum number of rows in each split. None keeps all."""

    data_seed: int = 0
    train_rows: int | None = None
    validation_rows: int | None = None
    test_rows: int | None = None


class DataSpec(Sizes):
    """A built-in data set. For `domains`, the sizes hold in each domain."""

    # A key of `promptrig.data.datasets.DATASETS`.
    name: str
    origin: Origin
    # As the user wrote it, so that a moved or cloned project keeps its results.
    data_dir: str | None = None
    validation_share: float = 1.0
    history_only: bool = False
    domain_corpus: Literal["xsum", "bbc2004"] = "xsum"


class OwnSource(Spec):
    """A user's own data: `file`, with optional files for the other splits, or a hub data set."""

    file: str | None = None
    validation_file: str | None = None
    test_file: str | None = None
    hub: str | None = None
    hub_config: str | None = None
    hub_revision: str | None = None
    source: tuple[str, ...]
    target: str
    domain: str | None = None
    group: str | None = None
    # The column that names each row in the predictions. None takes any that is called `id`.
    id: str | None = None
    # Whether an input may have several right answers. None takes a list for them, and also
    # held-out rows that share their source, unless the targets are labels.
    several_references: bool | None = None
    # Of the text files. None detects UTF-8, UTF-16, UTF-32 or Windows-1252.
    encoding: str | None = None
    # False where a table's first row is data. Its columns are then 0, 1 and so on.
    header: bool | None = None


class OwnDataSpec(OwnSource, Sizes):
    # It decides the trivial baseline: the most common training target, or a copy of the source.
    labels: bool = False
    # Whether a list holds all of a row's labels. None goes by the data.
    several_labels: bool | None = None
    # What a template names. With it, each row also keeps those fields apart.
    template_fields: tuple[str, ...] | None = None
    # A domain with fewer training rows is left out; few-shot transfer needs its shots.
    domain_train_rows: int = 1


class PhraseSpec(Spec):
    origin: Origin
    data_dir: str | None = None
    parser: str = "benepar_en3"
    shortest: int = 2
    longest: int = 6


class AnalogySplitSpec(Sizes):
    origin: Origin
    data_dir: str | None = None
    sentences_file: str | None = None
    sentence_rows: int = 1000


Scheduler = Literal["none", "linear"]
Precision = Literal["auto", "fp32", "tf32", "bf16"]
Backend = Literal["packed", "transformers"]
# A run's devices are those of one machine.
MAX_DEVICES = 128
# A model's vocabulary and the memory set a lower limit, once the model is loaded.
MAX_BEAMS = 100_000
# The batches of generation fill this much of a GPU's memory.
GENERATION_SHARE = 0.15
# Room for a text's start and end tokens, and one more.
MIN_LENGTH = 3


class ModelSpec(Spec):
    """It also holds the settings of its method and its loss, as further attributes."""

    model_config = ConfigDict(extra="allow")

    # The keys of its method and of any auxiliary loss in the registry.
    family: str
    loss: str | None = None
    backend: Backend | None = setting(
        None,
        "`packed` or `transformers`. Unset, it is packed where possible.",
        of="backbone",
        cost=True,
    )
    max_source_length: int = setting(
        512,
        "In tokens. On your own data, the default is what it needs.",
        ge=MIN_LENGTH,
        of="task",
        cost=True,
    )
    max_target_length: int = setting(
        64,
        "Of a target, in tokens. On your own data, the default is what it needs.",
        ge=MIN_LENGTH,
        of="task",
        cost=True,
    )

    @property
    def tuning(self) -> Method:
        return METHODS.named(self.family).of(self)

    @property
    def auxiliary(self) -> Loss | None:
        return LOSSES.named(self.loss).of(self) if self.loss else None

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)  # type: ignore[misc]
        except AttributeError:
            owners = (*METHODS.loaded.values(), *LOSSES.loaded.values())
            if any(name in owner.model_fields for owner in owners):
                return None
            raise


class Decoding(Spec):
    """Search stops at `num_beams` finished outputs, and nothing forbids or penalises repeats."""

    num_beams: int = setting(
        1, "Beams in search. 1 is greedy.", ge=1, le=MAX_BEAMS, of="task", top_level=True
    )
    max_new_tokens: int = setting(
        64,
        "The longest output. Unset, a test stops at `max_target_length`, and `predict` goes on.",
        ge=1,
        of="task",
    )
    min_new_tokens: int = setting(0, "The shortest output.", ge=0, of="task")
    length_penalty: float = setting(1.0, "As in transformers' beam search.", of="task")


def _share_of_steps(value: Any) -> Any:
    if isinstance(value, str) and value.endswith("%"):
        return float(value[:-1]) / 100
    return 0.0 if value == "none" else value


class TrainingSpec(Spec):
    seed: int = 0
    learning_rate: float = setting(1e-4, "The peak learning rate.", gt=0, top_level=True)
    scheduler: Scheduler = setting(
        "linear", "After the warm-up, `linear` decays to zero and `none` stays.", top_level=True
    )
    warmup: float = setting(
        0.0,
        "A share of the steps: `0.1`, `10%` or `none`.",
        ge=0,
        lt=1,
        top_level=True,
        parse=_share_of_steps,
    )
    batch_size: int = setting(16, "Examples in a step.", ge=1, top_level=True)
    epochs: int = setting(1, "Passes over the training data.", ge=1, top_level=True)
    weight_decay: float = setting(0.0, "AdamW's weight decay.", ge=0)
    max_gradient_norm: float = setting(1.0, "The norm at which gradients are clipped.", gt=0)
    backbone_dropout: bool = setting(False, "The backbone's dropout, in training.", cost=True)
    micro_batch_size: int | None = setting(
        None, "Examples in memory at once.", ge=1, searchable=False, memory_only=True
    )
    gradient_checkpointing: bool = setting(
        False, "Trade time for memory.", searchable=False, memory_only=True, cost=True
    )
    compile: bool = setting(
        False, "`torch.compile` for the feed-forward blocks.", searchable=False, cost=True
    )
    validations_per_epoch: int = setting(1, "How often to validate.", ge=1, searchable=False)
    patience: int | None = setting(
        None, "Stop after this many epochs without improvement.", ge=1, searchable=False
    )
    give_up_share: float | None = setting(
        None,
        "Stop a run that has not learnt, once it is stuck for this share of its steps.",
        gt=0,
        lt=1,
        searchable=False,
    )
    # A search's trial takes this share of the steps, with the learning rate schedule fitted to it.
    step_share: float | None = None


class Transfers(Spec):
    """A transfer has these as its own `epochs` and `learning_rate`."""

    transfer_steps: int | None = setting(
        None, "Of a few-shot transfer from this task.", ge=1, searchable=False, flag=False
    )
    transfer_learning_rate: float | None = setting(
        None, "Of a transfer from this task. Unset, it is `learning_rate`.", gt=0, flag=False
    )


class Protocol(Spec):
    """Where a reproduction does as its paper did, and a user's study what serves it better."""

    # ROUGE reads any script, and not only a to z and digits.
    any_script: bool = True
    # The labels take turns among the shots.
    balanced_shots: bool = True
    # Lengths that nobody chose grow with the data, and a target that is cut gets no end token.
    fits_data: bool = True
    # A run is checked against its data and machine, and tested as `predict` would run it.
    for_deployment: bool = True


AS_PUBLISHED = Protocol(**dict.fromkeys(Protocol.model_fields, False))


class TextForm(Spec):
    """What a run's data shows about how it is put to the model, and how an answer is read."""

    # 1 for a run of format 1 or 2, which keeps the tokens that it was trained on.
    version: int = 2
    conversations: bool = False
    # Whether an answer may start with indentation.
    indented: bool = False
    # The most line breaks in a row inside an answer, up to 2.
    line_breaks: int = 0
    # The end of the cue that shares a token with the start of an answer.
    overlap: str = ""
    # Whether answers hold reasoning, and what ends it if it is no part of their text.
    thinking: bool = False
    reasoning_end: str = ""
    # False where the model has never learnt the token with which its chat template ends a turn.
    ends_turns: bool = True


def known_metric(name: Any) -> Any:
    if not isinstance(name, str) or name not in METRICS:
        raise ValueError(f"Input should be one of {', '.join(METRICS)}")
    return name


class RunSpec(TrainingSpec, Decoding, ModelSpec):
    model_config = ConfigDict(extra="allow")

    # The study that it belongs to. It is a label, and `protocol` says what follows from it.
    paper: str
    protocol: Protocol = Protocol()
    # A key of `promptrig.tasks.TASKS`.
    task_type: Literal["text", "analogy"] = "text"
    profile: str
    task: str
    method: str
    # What tells apart runs of one task and method: a size of T5, or a domain of a user's task.
    variant: str | None = None
    kind: Literal["main", "transfer", "length", "position"] = "main"
    # Its place on the axes of a user's study, such as `t5-small/100`. It only names the run.
    cell: str | None = None
    # The size that its task asks for, and the further metrics that it lists.
    train_rows: int | None = None
    metrics: tuple[str, ...] = ()
    # Empty for a method without one.
    backbone: str = setting("", "A hub name or a folder.", of="backbone", cost=True, flag=False)
    # For a folder, it is the hash of its files.
    backbone_revision: str | None = setting(
        None, "A hub commit. Unset, it is the pinned one.", of="backbone", cost=True, flag=False
    )
    precision: Precision = setting(
        "auto",
        "`auto` is `bf16` where the hardware has it, else `fp32`. `tf32` needs a GPU.",
        of="backbone",
        cost=True,
    )
    chat_template: bool | None = setting(
        None, "`false` leaves out the model's own chat template.", of="backbone"
    )
    # Dropout's draws depend on their number.
    devices_per_run: int = setting(
        1, "The GPUs that share each step.", ge=1, le=MAX_DEVICES, searchable=False, top_level=True
    )
    metric: str = setting(
        "rouge2", "The score that chooses winners.", of="scoring", flag=False, parse=known_metric
    )
    train_share: float = setting(
        1.0, "The fraction of the training split to use.", gt=0, le=1, searchable=False
    )
    validation_share: float = setting(
        1.0, "The fraction of the validation split to use.", gt=0, le=1, searchable=False
    )
    min_validation_rows: int | None = setting(
        None, "No share, not even a search's, validates on fewer rows.", ge=1, searchable=False
    )
    source_language: str | None = setting(
        None, "For mBART, NLLB and M2M-100, such as `en_XX`.", of="task"
    )
    target_language: str | None = setting(
        None, "For mBART, NLLB and M2M-100, such as `de_DE`.", of="task"
    )
    all_positions: bool | None = setting(
        None,
        "`false` tests the analogies' masking schemes on D alone, in a quarter of the time.",
        searchable=False,
        flag=False,
    )
    # A transfer starts from a run on `source_task` and sees `shots` examples of `task`.
    source_task: str | None = None
    # A method that learns in context has that many there instead.
    shots: int | None = None
    # An analogy's by its name. Any other task's is a text with columns in braces.
    template: str | None = None
    masking: str | None = None
    # Whether the targets are labels, and whether the answer is the likeliest of them.
    labels: bool | None = None
    score_labels: bool | None = None
    # The lengths that nobody chose. `fit_to_data` sets them, and `text_form`, before a run starts.
    open_lengths: tuple[str, ...] | None = None
    text_form: TextForm | None = None
    # The number of a search's trial, which is scored on validation data alone.
    trial: int | None = None
    # A trial that is judged by its validation cross-entropy, and so generates nothing.
    loss_only: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, stored: Any) -> Any:
        """Earlier releases stored `spc`, and left the protocol and the type of task to `paper`."""
        if not isinstance(stored, dict):
            return stored
        implied: dict[str, Any] = {}
        if "protocol" not in stored and stored.get("paper") != "own":
            task_type = "analogy" if stored.get("paper") == "analogy" else "text"
            implied |= {"protocol": AS_PUBLISHED, "task_type": task_type}
        if stored.get("spc"):
            # Before these two were settings, SPC was trained so.
            joint = {} if "spc_weight" in stored else {"spc_weight": 1.0, "joint_clipping": True}
            implied |= {"loss": "spc", **joint}
        # JSON has lists where a method's settings have tuples.
        return implied | {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}

    @property
    def cost_kind(self) -> str:
        """Runs of one kind take about the same time and memory for each token."""
        declared = settings_of(type(self), type(self.tuning)).items()
        costly = {key for key, each in declared if each.traits.cost}
        return self.model_dump_json(include={*costly, "family", "tuned_layers", "score_labels"})

    @property
    def rows_per_pass(self) -> int:
        """In training. It sets the memory and the speed, and is 0 for a run that only predicts."""
        return min(self.batch_size, self.micro_batch_size or self.batch_size) if self.epochs else 0

    def training_rows(self, available: float) -> int:
        """How many of the split's rows it trains on."""
        if self.shots is not None:
            return self.shots
        return math.ceil(round(available * self.train_share, 6))

    def validation_rows(self, available: float) -> int:
        """How many of the split's rows it validates on."""
        shared = math.ceil(round(available * self.validation_share, 6))
        return max(shared, min(self.min_validation_rows or 0, math.ceil(available)))

    @property
    def is_seeded(self) -> bool:
        """Whether another seed would give another run."""
        return bool(self.epochs) or self.shots is not None

    @property
    def tests_all_positions(self) -> bool:
        """Only the comparison of masking schemes needs them, and they take four times as long."""
        return self.method == self.masking and self.all_positions is not False

    @property
    def in_context(self) -> bool:
        return self.shots is not None and self.kind != "transfer"

    @property
    def row(self) -> str:
        """In its table. The runs of a row differ in their seeds."""
        return f"{self.method}/{self.cell}" if self.cell else self.method

    @property
    def name(self) -> str:
        if self.trial is not None:
            return f"{self.search_name}-trial_{self.trial}"
        length = f"-length_{self.prompt_length}" if self.kind == "length" else ""
        return f"{self._stem}{length}-{self.seed}"

    @property
    def search_name(self) -> str:
        """Runs of any seed or swept length share a search. Each transfer has its own."""
        suffix = {"transfer": f"-{self.seed}", "length": "-length"}.get(self.kind, "")
        return self._stem + suffix

    @property
    def _stem(self) -> str:
        task = "-".join(filter(None, (self.task, self.variant)))
        if self.kind == "transfer":
            task = f"{self.source_task}-to-{task}-{self.shots}_shot"
        position = f"-{self.prompt_position}" if self.kind == "position" else ""
        return f"{task}-{self.row.replace('/', '-')}{position}"


def _with_trait(**traits: Any) -> frozenset[str]:
    declared = settings_of(RunSpec).items()
    return frozenset(key for key, each in declared if traits.items() <= vars(each.traits).items())


OF_SCORING, OF_MEMORY = _with_trait(of="scoring") | {"metrics"}, _with_trait(memory_only=True)
# A finished run takes on other values of these as it is.
NOT_OF_THE_KEY = OF_SCORING | {"cell"}
NOT_OF_CHECKPOINTS = OF_MEMORY.union(Decoding.model_fields)


class Range(Spec):
    """It is searched on a log scale, unless it starts at zero or below."""

    low: int | float
    high: int | float


# The values that a search may give each setting.
Space = dict[str, Range | list[Any]]


class SearchSpec(Spec):
    trials: int
    space: Space
    # Of the training and validation data.
    share: float = 1.0
    # False for learning rates that the user or the paper stated.
    widens: bool = False
