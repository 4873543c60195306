"""Where a data set's local files are. The plan imports this, so it imports nothing heavy."""

from pathlib import Path

from promptrig.config.data_specs import DataSpec, Origin
from promptrig.environment import in_project
from promptrig.errors import UserError

SAMPLE = Path(__file__).parent / "sample"

QRECC_FILES = {"train": "qrecc/qrecc_train.json", "test": "qrecc/qrecc_test.json"}
XSUM_FILES = {split: f"xsum/{split}.jsonl" for split in ("train", "validation", "test")}
XSUM_URL_FILE = "xsum/XSum-WebArxiveUrls-BBCids.txt"
BBC2004_FILE = "bbc2004/articles.jsonl"
MRPC_FILES = {
    "train": "mrpc/train.tsv",
    "validation": "mrpc/dev.tsv",
    # GLUE's own test.tsv has no labels.
    "test": "mrpc/msr_paraphrase_test.txt",
}
QQP_FILES = {"train": "qqp/train.tsv", "validation": "qqp/dev.tsv"}


def data_folder(origin: Origin, data_dir: str | None) -> Path:
    """The bundled sample, or the user's folder. A download has neither."""
    if origin == "sample":
        return SAMPLE
    if data_dir is None:
        raise UserError("This data is read from a folder, and none is set. Set `data_dir`.")
    return in_project(data_dir)


def find_file(folder: Path, name: str) -> Path | None:
    """The file `name` in `folder`, plain or else gzipped."""
    return next((path for path in (folder / name, folder / f"{name}.gz") if path.is_file()), None)


def require_file(folder: Path, name: str) -> Path:
    if path := find_file(folder, name):
        return path
    raise UserError(
        f"{folder / name} is missing, plain or as .gz. Add it, or set `data_dir: null` to download."
    )


def local_files(spec: DataSpec) -> list[Path]:
    """The existing local files that preparing `spec` reads."""
    if spec.origin == "download" or (spec.origin == "folder" and spec.data_dir is None):
        return []
    domain_files = {"xsum": [*XSUM_FILES.values(), XSUM_URL_FILE], "bbc2004": [BBC2004_FILE]}
    names = {
        "qrecc": list(QRECC_FILES.values()),
        "xsum": list(XSUM_FILES.values()),
        "domains": domain_files[spec.domain_corpus],
        "mrpc": list(MRPC_FILES.values()),
        "qqp": list(QQP_FILES.values()),
    }
    folder = data_folder(spec.origin, spec.data_dir)
    return [path for name in names[spec.name] if (path := find_file(folder, name))]
