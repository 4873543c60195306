"""run.json: what a run was asked to do, how it went, and where it came from."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from promptrig.specs import RunSpec

# 2 added checksums. 3 tokenises examples whole, and keeps all that scoring reads.
FORMAT = 3


class Part(BaseModel):
    # It grows while the run works, and an earlier release's may hold more.
    model_config = ConfigDict(extra="allow")


class Provenance(Part):
    model: str = ""
    model_revision: str = ""
    data_hash: str = ""
    code_hash: str = ""
    # The key of the run that it started from.
    init_from: str | None = None
    started: float = 0
    finished: float = 0
    # Its working time, without any wait to be resumed.
    seconds: float | None = None
    device: str = ""
    threads: int = 1
    versions: dict[str, str | None] = {}
    precision: str = ""
    test_precision: str | None = None
    too_large_for_fp32: bool = False
    peak_memory_mb: int = 0

    @property
    def machine(self) -> str:
        return f"{self.device} in {self.precision}, threads: {self.threads}"


class Data(Part):
    description: str = ""
    notes: list[str] = []
    # The keys of its task that say how a file is read.
    columns: dict[str, Any] = {}
    # Those of training, and the trivial answer.
    labels: list[str] = []
    baseline_label: str | None = None
    # Counts by split, and by split and side.
    rows: dict[str, int] = {}
    truncated: dict[str, int] = {}


class Training(Part):
    steps: int = 0
    best_step: int = 0
    examples_seen: int = 0
    # In training steps alone, without validation.
    seconds: float = 0.0
    validation_cross_entropy: float | None = None
    # If it was stopped for not learning, the cross-entropy that it failed to beat.
    unbeaten_cross_entropy: float | None = None


class Prediction(Part):
    examples: int = 0
    seconds: float = 0.0


class Parameters(Part):
    total: int = 0
    trainable: int = 0


class Context(Part):
    """What a model needs of the training data in order to answer."""

    # Inputs and their answers, which stand before every input.
    examples: list[tuple[Any, Any]] = []
    # The answers to choose from. Without any, the model writes freely.
    labels: list[str] = []


class RunRecord(Part):
    format: int = FORMAT
    # The hash of its settings, data and code.
    key: str
    config: RunSpec
    provenance: Provenance
    data: Data = Data()
    decoder_only: bool = False
    # The settings that a search chose.
    searched: dict[str, Any] = {}
    context: Context = Context()
    # The names of the backbone's modules that it adapts.
    adapted: list[str] = []
    # The most tokens of a prediction. Without it, that is `max_new_tokens`.
    output_limit: int | None = None
    training: Training = Training()
    parameters: Parameters = Parameters()
    prediction: Prediction = Prediction()
    notes: list[str] = []
    # Why training ended without a model. Such a run answers nothing, and scores 0.
    error: str | None = None
    # What scoring found when the run finished. Tables score its predictions again.
    metrics: dict[str, float] = {}
    baseline: dict[str, float] = {}
    validation: dict[str, float] = {}
    warnings: list[str] = []
    metric_notes: list[str] = []
    checksums: dict[str, str] = {}

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, stored: Any) -> Any:
        """A run of an earlier format keeps the tokens that it was trained on."""
        if isinstance(stored, dict) and stored.get("format", FORMAT) < FORMAT:
            return stored | {"config": stored["config"] | {"text_form": {"version": 1}}}
        return stored

    @property
    def seconds(self) -> float:
        """A run of an earlier release recorded only the time of its steps and its predictions."""
        return self.provenance.seconds or self.training.seconds + self.prediction.seconds
