"""Pinned downloads: files by checksum, and data sets from the Hugging Face hub."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pooch
from filelock import FileLock

from promptrig.console import say
from promptrig.environment import state_folder
from promptrig.errors import UserError

SECONDS_TO_WAIT = 30
COMMIT = re.compile("[0-9a-f]{40}")
ADVICE = "Check the connection and try again, or set `data_dir` to a folder that holds the data."


def fetch(url: str, checksum: str) -> Path:
    """The file at `url`, downloaded once. `checksum` is "sha256:..." or "md5:..."."""
    folder = state_folder() / "downloads"
    folder.mkdir(parents=True, exist_ok=True)
    name = f"{checksum.rpartition(':')[2][:12]}-{Path(urlsplit(url).path).name}"
    pooch.get_logger().setLevel("WARNING")
    with FileLock(folder / ".lock"):
        if not (folder / name).exists():
            say(f"Downloading {url}")
        downloader = pooch.HTTPDownloader(timeout=SECONDS_TO_WAIT)
        try:
            pooch.retrieve(url, checksum, fname=name, path=folder, downloader=downloader)
        # Some errors of requests are both kinds, so this one comes first.
        except OSError as error:
            raise UserError(f"Cannot download {url}: {_brief(error)}. {ADVICE}") from error
        except ValueError as error:
            raise UserError(
                f"{url} does not have the checksum {checksum}: the download was cut short, or "
                f"the file has changed. {ADVICE}"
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
        raise UserError(
            f"Cannot load the data set {named} from the Hugging Face hub: {_brief(error)}. "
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
    """The commit that `hub_dataset` loaded, after which the library names its cache folder."""
    for dataset in loaded.values() if isinstance(loaded, dict) else [loaded]:
        for file in dataset.cache_files:
            if COMMIT.fullmatch(folder := Path(file["filename"]).parent.name):
                return folder
    return None


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
