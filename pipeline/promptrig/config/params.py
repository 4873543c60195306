"""The schema of params.yaml."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from promptrig.config.data_specs import OwnSource, Spec
from promptrig.config.run_specs import Metric
from promptrig.config.settings import (
    Count,
    DataName,
    DataSettings,
    PaperDataSettings,
    Positive,
    Scoped,
    SearchSpace,
    Seed,
    Switch,
)
from promptrig.config.slurm import SlurmSettings


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class OwnTask(OwnSource, DataSettings):
    source: Annotated[tuple[str, ...], BeforeValidator(_listed), Field(min_length=1)]
    metric: Metric = "rouge2"
    backbone: str | None = None


class ExtraSeeds(Spec):
    tasks: list[Literal["qrecc", "xsum"]] = []
    methods: list[str] = []
    seeds: list[Seed] = []


class AnalogySources(Spec):
    parser: str = "benepar_en3"
    sentences_file: str | None = None


class Params(SearchSpace):
    profile: Literal["demo", "small", "paper", "own"] = "demo"
    seeds: Annotated[list[Seed], Field(min_length=1)] = [0]
    extra_seeds: ExtraSeeds = ExtraSeeds()
    data_seed: Seed = 0
    data_dir: str | None = None
    domain_corpus: Literal["xsum", "bbc2004"] = "xsum"
    methods: list[str] = []
    transfer_methods: list[str] = []
    shots: Count = 16
    keep_weights: Switch = False
    allow_cpu: Switch = False
    devices_per_run: Positive | None = None
    analogy: AnalogySources = AnalogySources()
    own_methods: list[str] = []
    own_tasks: dict[str, OwnTask] = {}
    overrides: Scoped = {}
    data_overrides: dict[DataName, PaperDataSettings] = {}
    slurm: SlurmSettings = SlurmSettings()
