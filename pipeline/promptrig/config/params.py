"""The schema of params.yaml and of the profiles. In both, None means that a key is not set."""

import math
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    create_model,
    model_validator,
)

from promptrig.data.datasets import DATASETS
from promptrig.data.template import SOURCE, Template
from promptrig.errors import UserError
from promptrig.registry import LOSSES, METHODS, load_project_plugins
from promptrig.settings import Number, Setting, Spec, Switch, settings_of
from promptrig.specs import OwnSource, RunSpec, Transfers, known_metric


def _one_of(names: Collection[str]) -> Any:
    """A table's keys as a type, so that pydantic's message lists them."""
    return Literal[tuple(names)]


if TYPE_CHECKING:
    DatasetName = str
    DataName = str
else:
    DatasetName = _one_of([name for name in DATASETS if name != "domains"])
    DataName = _one_of([*DATASETS, "analogy"])
MAX_TRIALS = 1000
# On a CPU, these would take months.
GPU_PROFILES = ("day", "paper")
Count = Annotated[int, Field(strict=True, ge=0)]
Positive = Annotated[int, Field(strict=True, ge=1)]
Seed = Annotated[int, Field(strict=True, ge=0, lt=2**32)]
PositiveNumber = Annotated[Number, Field(gt=0)]
Share = Annotated[PositiveNumber, Field(le=1)]
MetricName = Annotated[str, BeforeValidator(known_metric)]
SHARED = settings_of(RunSpec, Transfers)


def run_settings(wanted: Iterable[str] | None = None) -> dict[str, Setting]:
    """Every setting of a run. Plug-ins are loaded unless the `wanted` ones are known already."""
    found = dict(SHARED)
    for owner in (*METHODS.loaded.values(), *LOSSES.loaded.values()):
        if taken := owner.model_fields.keys() & {*RunSpec.model_fields, *SHARED}:
            raise UserError(f"{owner.__name__} declares {min(taken)}, which every run has already.")
        found |= {key: each for key, each in settings_of(owner).items() if key not in found}
    if wanted is not None and found.keys() >= set(wanted):
        return found
    return run_settings(()) if load_project_plugins() else found


def _schema(settings: dict[str, Setting]) -> type[Spec]:
    fields: dict[str, Any] = {k: (each.as_written | None, None) for k, each in settings.items()}
    return create_model("Settings", __base__=Spec, **fields)


def _checked(written: Any) -> dict[str, Any]:
    keys = list(written) if isinstance(written, dict) else []
    schema = _schema({key: each for key, each in run_settings(keys).items() if key in keys})
    return given(schema.model_validate(written))


# Those that are set. Plug-ins add keys, so the schema is made for each use.
RunSettings = Annotated[dict[str, Any], BeforeValidator(_checked)]
TOP_LEVEL = {key: each for key, each in run_settings(()).items() if each.traits.top_level}
if TYPE_CHECKING:
    TopLevelSettings = Spec
else:
    TopLevelSettings = _schema(TOP_LEVEL)


class DataSettings(Spec):
    train_rows: Positive | None = None
    validation_rows: Positive | None = None
    test_rows: Positive | None = None


class PaperDataSettings(DataSettings):
    history_only: Switch | None = None
    sentence_rows: Positive | None = None


# By task or group of tasks, then by method or group of methods.
Scoped = dict[str, dict[str, RunSettings]]


def given(settings: Spec, keys: Iterable[str] | None = None) -> dict[str, Any]:
    """The values that are set, of all keys or of these."""
    return settings.model_dump(exclude_none=True, include=None if keys is None else set(keys))


# Jobs are found, warned and requeued by the first, and other keys set the rest.
OWN_OPTIONS = {
    *("job-name", "output", "error", "open-mode", "signal", "requeue", "no-requeue"),
    *("array", "nodes", "ntasks", "ntasks-per-node", "time", "cpus-per-task"),
}


def _one_line(text: str) -> str:
    if not text or not text.isprintable():
        raise ValueError("Input should be one line of text")
    return text


def _option_name(name: str) -> str:
    if not name.replace("-", "").isalnum() or not name[0].isalpha():
        raise ValueError("Input should be a long option of sbatch without its leading dashes")
    if name in OWN_OPTIONS:
        raise ValueError("Input should be an option that promptrig leaves to you")
    return name


Line = Annotated[str, AfterValidator(_one_line)]


class SlurmSettings(Spec):
    partition: Line | None = None
    account: Line | None = None
    time_minutes: Positive = 1440
    use_gpus: Switch = True
    gpu_type: Line | None = None
    # These two are for each of a run's devices.
    cpus: Positive = 4
    memory_gb: Positive | None = 32
    max_jobs: Positive = 32
    setup: list[str] = []
    options: dict[Annotated[str, AfterValidator(_option_name)], bool | int | Line] = {}
    # How long before its time limit a job is told to write its checkpoint.
    warning_seconds: Annotated[Positive, Field(le=65535)] = 180
    max_timeouts: Count = 50
    poll_seconds: PositiveNumber = 15


def _column(value: Any) -> Any:
    """YAML reads the name of a numbered column as a number."""
    return str(value) if type(value) is int else value


Column = Annotated[str, BeforeValidator(_column)]


def _listed(value: Any) -> Any:
    names = value if isinstance(value, list | tuple) else [value]
    return list(map(_column, names))


def _template(text: str) -> str:
    try:
        Template(text)
    except UserError as error:
        raise ValueError(str(error).rstrip(".")) from None
    return text


def _axis(value: Any) -> Any:
    """A list of one value is that value, so that both give the same runs and folders."""
    if not isinstance(value, list | tuple):
        return value
    if not value or any(each in value[:at] for at, each in enumerate(value)):
        raise ValueError("Input should be a value, or a list of different values")
    return value[0] if len(value) == 1 else value


def _one_or_several(one: Any) -> Any:
    """pydantic's own union would report a mistake once for each of the two."""
    single, several = TypeAdapter(one), TypeAdapter(tuple[one, ...])

    def checked(written: Any) -> Any:
        value = _axis(written)
        return (several if isinstance(value, list | tuple) else single).validate_python(value)

    return BeforeValidator(checked)


def _name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise ValueError(
            "Input should be lower-case letters, digits and _, and start with a letter"
        )
    return name


NAME = re.compile(r"[a-z][a-z0-9_]*")
Name = Annotated[str, AfterValidator(_name)]


class OwnTask(OwnSource):
    source: Annotated[tuple[str, ...], BeforeValidator(_listed), Field(min_length=1)]
    target: Column
    domain: Column | None = None
    group: Column | None = None
    id: Column | None = None
    metric: MetricName = "rouge2"
    metrics: tuple[MetricName, ...] = ()
    # A list of either is an axis of the study. None among the sizes is all rows.
    backbone: Annotated[Any, _one_or_several(str | None)] = None
    train_rows: Annotated[Any, _one_or_several(Positive | None)] = None
    validation_rows: Positive | None = None
    test_rows: Positive | None = None
    # Further test sets' files, by their names.
    more_tests: dict[Name, str] = {}
    # A built-in data set, in place of a file and its columns.
    dataset: DatasetName | None = None
    template: Annotated[str, AfterValidator(_template)] | None = None
    score_labels: Switch | None = None
    several_references: Switch | None = None
    header: Switch | None = None
    source_language: str | None = None
    target_language: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _implied_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        implied: dict[str, Any] = {"metric": "accuracy"} if values.get("score_labels") else {}
        if values.get("dataset"):
            implied |= {"source": SOURCE, "target": "target"}
        elif isinstance(template := values.get("template"), str):
            implied["source"] = SOURCE
            # A faulty template is reported as such, and not as a missing source too.
            with suppress(UserError):
                implied["source"] = Template(template).names
        return implied | values

    @model_validator(mode="after")
    def _template_fits_the_dataset(self) -> Self:
        if self.dataset and self.template_fields not in (None, (SOURCE,)):
            raise ValueError("Input should name only {source} in a built-in dataset's template")
        return self

    @property
    def template_fields(self) -> tuple[str, ...] | None:
        return Template(self.template).names if self.template else None

    @property
    def backbones(self) -> tuple[str | None, ...]:
        return self.backbone if isinstance(self.backbone, tuple) else (self.backbone,)

    @property
    def sizes(self) -> list[int | None]:
        """The smallest first."""
        listed = self.train_rows if isinstance(self.train_rows, tuple) else (self.train_rows,)
        return sorted(listed, key=lambda rows: rows or math.inf)


class _Variant(Spec):
    method: str | None = None
    # A file of another system's predictions, or one for each task.
    predictions: str | dict[str, str] | None = None


def _variant(written: Any) -> dict[str, Any]:
    if not isinstance(written, dict):
        raise ValueError("Input should be keys and their values")
    named = given(_Variant.model_validate({k: written.get(k) for k in _Variant.model_fields}))
    settings = _checked({k: v for k, v in written.items() if k not in _Variant.model_fields})
    if len(named) != 1 or ("predictions" in named and settings):
        raise ValueError("Input should be a method with its settings, or predictions alone")
    return named | settings


class OwnClaim(Spec):
    """Rows are named as in the task's table. `no_worse` allows the margin."""

    task: str
    better: str | None = None
    no_worse: str | None = None
    than: str
    metric: MetricName | None = None
    # One of the task's `more_tests`.
    test: str | None = None

    @model_validator(mode="after")
    def _is_one_claim(self) -> Self:
        if (self.better is None) == (self.no_worse is None):
            raise ValueError("Input should have either better or no_worse")
        return self


class ExtraSeeds(Spec):
    tasks: list[Literal["qrecc", "xsum"]] = []
    methods: list[str] = []
    seeds: list[Seed] = []


class AnalogySources(Spec):
    parser: str = "benepar_en3"
    sentences_file: str | None = None


class SearchSettings(Spec):
    # None is the profile's number. Without the key there is no search.
    trials: Annotated[Count, Field(le=MAX_TRIALS)] | None = 0
    share: Share | None = None
    # By setting, a list of values or {low, high}. `promptrig.config.search` checks them.
    space: dict[str, Any] = {}
    # The same by task and method, as under `overrides`.
    overrides: dict[str, dict[str, dict[str, Any]]] = {}


class MlflowSettings(Spec):
    # Whether a remote server gets inputs, references and predictions too.
    log_texts: Switch = False


class Params(TopLevelSettings):
    profile: Literal["demo", "small", "day", "paper", "own"] = "demo"
    seeds: Annotated[list[Seed], Field(min_length=1)] = [0]
    extra_seeds: ExtraSeeds = ExtraSeeds()
    search: SearchSettings = SearchSettings()
    claims: list[str] | None = None
    margin: PositiveNumber | None = None
    data_seed: Seed = 0
    data_dir: str | None = None
    domain_corpus: Literal["xsum", "bbc2004"] = "xsum"
    methods: list[str] = []
    transfer_methods: list[str] = []
    shots: Count = 16
    # None keeps the main runs' weights. False leaves out the large ones that nothing reads later.
    keep_weights: Switch | None = None
    allow_cpu: Switch = False
    analogy: AnalogySources = AnalogySources()
    own_methods: list[str] = []
    variants: dict[Name, Annotated[dict[str, Any], BeforeValidator(_variant)]] = {}
    own_claims: dict[Name, OwnClaim] = {}
    own_tasks: dict[str, OwnTask] = {}
    overrides: Scoped = {}
    data_overrides: dict[DataName, PaperDataSettings] = {}
    mlflow: MlflowSettings = MlflowSettings()
    slurm: SlurmSettings = SlurmSettings()

    def data_origin(self) -> dict[str, Any]:
        """Where built-in data sets come from, and how they are split."""
        bundled = "sample" if self.profile == "demo" else "download"
        origin = bundled if self.data_dir is None else "folder"
        return {"origin": origin, "data_dir": self.data_dir, "data_seed": self.data_seed}
