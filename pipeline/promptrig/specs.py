"""What a stage is asked to do, with every value resolved: its data, its model and its training.

A setting that a run does not use is None in its spec.
"""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict

Origin = Literal["download", "folder", "sample"]


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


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


Position = Literal["encoder", "decoder", "both"]
Initialisation = Literal["rand", "vocab", "text"]
Layers = Literal["none", "all", "bottom_two", "top_two"]
Scheduler = Literal["none", "linear"]
Precision = Literal["auto", "fp32", "tf32", "bf16"]
Backend = Literal["packed", "transformers"]


class ModelSpec(Spec):
    """It also holds any setting that a method declares for itself, as a further attribute."""

    model_config = ConfigDict(extra="allow")

    # The module of `promptrig.methods` that builds the method.
    family: str
    # None is the packed backend where the architecture has one, and else transformers' own.
    backend: Backend | None = None
    spc: bool = False
    # A control, in which the SPC term reads another example's input and output.
    spc_shuffled: bool | None = None
    prompt_length: int | None = None
    prompt_position: Position | None = None
    prompt_start: Initialisation | None = None
    # None tunes the whole backbone, with its embeddings and output head.
    tuned_layers: tuple[Layers, Layers] | None = None
    lora_rank: int | None = None
    # The modules that a stored run's LoRA adapts. None finds the query and value projections.
    lora_targets: tuple[str, ...] | None = None
    # What the `text` initialisation reads. None is the template's own words.
    initial_text: str | None = None
    max_source_length: int = 512
    max_target_length: int = 64

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Decoding(Spec):
    """Search stops at `num_beams` finished outputs, and nothing forbids or penalises repeats."""

    num_beams: int = 1
    max_new_tokens: int = 64
    min_new_tokens: int = 0
    length_penalty: float = 1.0


# These change how much memory training takes, and not its gradient.
OF_MEMORY = frozenset({"micro_batch_size", "gradient_checkpointing"})
NOT_OF_CHECKPOINTS = OF_MEMORY.union(Decoding.model_fields)


class TrainingSpec(Spec):
    seed: int = 0
    epochs: int = 1
    batch_size: int = 16
    micro_batch_size: int | None = None
    learning_rate: float = 1e-4
    # For the SPC heads, which diverge at the learning rates that T5's prompts need.
    spc_learning_rate: float | None = None
    # The SPC term's weight in the loss. The paper's is 1.
    spc_weight: float | None = None
    # Clip the method's gradient and the SPC heads' by one norm, as transformers' Trainer would.
    joint_clipping: bool | None = None
    scheduler: Scheduler = "linear"
    warmup: float = 0.0
    weight_decay: float = 0.0
    max_gradient_norm: float = 1.0
    backbone_dropout: bool = False
    gradient_checkpointing: bool = False
    compile: bool = False
    validations_per_epoch: int = 1
    patience: int | None = None
    # A search's trial takes this share of the steps, with the learning rate schedule fitted to it.
    step_share: float | None = None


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


class RunSpec(ModelSpec, TrainingSpec, Decoding):
    model_config = ConfigDict(extra="allow")

    paper: Literal["spc", "analogy", "own"]
    profile: str
    task: str
    method: str
    # What tells apart runs of one task and method: a size of T5, or a domain of a user's task.
    variant: str | None = None
    kind: Literal["main", "transfer", "length", "position"] = "main"
    backbone: str
    # A hub commit, or the hash of a folder's files.
    backbone_revision: str | None = None
    precision: Precision = "auto"
    # They share each batch. Dropout's draws depend on their number.
    devices_per_run: int = 1
    # A key of `promptrig.evaluation.metrics.METRICS`.
    metric: str = "rouge2"
    train_share: float = 1.0
    validation_share: float = 1.0
    # A transfer starts from a run on `source_task` and sees `shots` examples of `task`.
    source_task: str | None = None
    # The method `few_shot` has that many in its context instead.
    shots: int | None = None
    # An analogy's by its name. Any other task's is a text with columns in braces.
    template: str | None = None
    # False leaves out the model's own chat template.
    chat_template: bool | None = None
    # The codes that mBART, NLLB and M2M-100 put on a text.
    source_language: str | None = None
    target_language: str | None = None
    # The lengths that nobody chose. `fit_to_data` sets them, and `text_form`, before a run starts.
    open_lengths: tuple[str, ...] | None = None
    text_form: TextForm | None = None
    # Whether the answer is the likeliest of the training labels.
    score_labels: bool | None = None
    masking: str | None = None
    # False tests a masking scheme on D alone, and not on each of the four terms.
    all_positions: bool | None = None
    # The number of a search's trial, which is scored on validation data alone.
    trial: int | None = None
    # A trial that is judged by its validation cross-entropy, and so generates nothing.
    loss_only: bool | None = None

    @property
    def task_type(self) -> str:
        """A key of `promptrig.tasks.TASKS`."""
        return "analogy" if self.paper == "analogy" else "text"

    @property
    def tests_all_positions(self) -> bool:
        """Only the comparison of masking schemes needs them, and they take four times as long."""
        return self.method == self.masking and self.all_positions is not False

    @property
    def in_context(self) -> bool:
        return self.family == "few_shot"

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
        return f"{task}-{self.method}{position}"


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
