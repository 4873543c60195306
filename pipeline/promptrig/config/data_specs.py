"""What a data stage is asked to do. The plan writes these, with every value resolved."""

from typing import Literal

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
    # Of the text files. None detects UTF-8, UTF-16, UTF-32 or Windows-1252.
    encoding: str | None = None


class OwnDataSpec(OwnSource, Sizes):
    # It decides the trivial baseline: the most common training target, or a copy of the source.
    labels: bool = False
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
