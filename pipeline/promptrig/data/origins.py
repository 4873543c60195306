"""The three origins of the papers' data: a `data_dir`, the bundled sample, and pinned downloads."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from promptrig.console import say
from promptrig.environment import in_project, state_folder
from promptrig.errors import UserError, gated_advice
from promptrig.specs import Origin

SAMPLE = Path(__file__).parent / "sample"
TIMEOUT_SECONDS = 30
# pooch waits a second longer before each.
RETRIES = 3
COMMIT = re.compile("[0-9a-f]{40}")
DOWNLOAD_ADVICE = (
    "Check the connection and try again, or set `data_dir` to a folder that holds the data."
)


def data_folder(origin: Origin, data_dir: str | None) -> Path:
    """The bundled sample, or the user's folder. A download has neither."""
    if origin == "sample":
        return SAMPLE
    if data_dir is None:
        raise UserError("This data is read from a folder, and none is set. Set `data_dir`.")
    return in_project(data_dir)


def local_folder(origin: Origin, data_dir: str | None) -> Path | None:
    """Like `data_folder`, but None where there is no folder to look in."""
    if origin == "download" or (origin == "folder" and data_dir is None):
        return None
    return data_folder(origin, data_dir)


def find_file(folder: Path, name: str) -> Path | None:
    """The file `name` in `folder`, plain or else gzipped."""
    return next((path for path in (folder / name, folder / f"{name}.gz") if path.is_file()), None)


def require_file(folder: Path, name: str) -> Path:
    if path := find_file(folder, name):
        return path
    raise UserError(
        f"{folder / name} is missing, plain or as .gz. Add it, or set `data_dir: null` to download."
    )


def existing_files(origin: Origin, data_dir: str | None, names: Iterable[str]) -> list[Path]:
    """Those of the named files that exist locally."""
    if not (folder := local_folder(origin, data_dir)):
        return []
    return [path for name in names if (path := find_file(folder, name))]


def fetch(url: str, checksum: str) -> Path:
    """The file at `url`, downloaded once. `checksum` is "sha256:..." or "md5:..."."""
    # The plan imports this module, and never downloads.
    import pooch
    from filelock import FileLock

    folder = state_folder() / "downloads"
    folder.mkdir(parents=True, exist_ok=True)
    name = f"{checksum.rpartition(':')[2][:12]}-{Path(urlsplit(url).path).name}"
    pooch.get_logger().setLevel("WARNING")
    with FileLock(folder / ".lock"):
        if not (folder / name).exists():
            say(f"Downloading {url}")
        files = pooch.create(
            folder, "", registry={name: checksum}, urls={name: url}, retry_if_failed=RETRIES
        )
        try:
            files.fetch(name, downloader=pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS))
        # Some errors of requests are also ValueErrors, so this clause comes first.
        except OSError as error:
            raise UserError(
                f"Cannot download {url}: {_one_line(error)}. {DOWNLOAD_ADVICE}"
            ) from error
        except ValueError as error:
            raise UserError(
                f"{url} does not have the checksum {checksum}: the download was truncated, or "
                f"the file has changed. {DOWNLOAD_ADVICE}"
            ) from error
    return folder / name


def hub_dataset(
    name: str, config: str | None = None, revision: str | None = None, split: str | None = None
) -> Any:
    """A `datasets.Dataset` for one split, or a `DatasetDict` of all."""
    import datasets

    try:
        loaded = datasets.load_dataset(name, config, revision=revision, split=split)
    # The library, its HTTP client and Arrow share no base class for their failures.
    except Exception as error:
        named = f"{name} ({config})" if config else name
        if advice := gated_advice(f"datasets/{name}", error):
            raise UserError(f"The data set {named} is gated. {advice}") from error
        raise UserError(
            f"Cannot load the data set {named} from the Hugging Face hub: {_one_line(error)}. "
            "Check the name and the connection, or use local files."
        ) from error
    # Without a connection, the library takes whichever revision it cached last.
    found = hub_commit(loaded)
    if revision and found and COMMIT.fullmatch(revision) and found != revision:
        raise UserError(
            f"Cannot get revision {revision} of {name} from the Hugging Face hub, and the copy in "
            f"its cache is revision {found}. Check the connection, or use local files."
        )
    return loaded


def hub_commit(loaded: Any) -> str | None:
    """The commit that `hub_dataset` loaded. The library names its cache folder after it."""
    for dataset in loaded.values() if isinstance(loaded, dict) else [loaded]:
        for file in dataset.cache_files:
            if COMMIT.fullmatch(folder := Path(file["filename"]).parent.name):
                return folder
    return None


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
