"""DVC's cache: what a stage left there last time, and dropping results that have changed.

A result is a hard link into the cache, so a forced edit changes the cached copy too. DVC trusts
any read-only file there, and would restore the edit as the stage's output.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from promptrig.console import say
from promptrig.environment import state_folder
from promptrig.files import file_hash, read_json, write_json

FORMAT = 1
# The size and time of each cached file when it was last found intact, so that it is read once.
VERIFIED_FILE = "verified.json"


def drop_changed_results() -> None:
    """For the project in the working directory. Every `dvc repro` starts with the plan stage."""
    if not (cache := _cache_folder()):
        return
    before, verified = _read_verified(), dict[str, list[int]]()

    def is_intact(digest: str, name: str) -> bool:
        with suppress(FileNotFoundError):  # It was never fetched, or `dvc gc` has removed it.
            stat = (path := _object(cache, digest)).stat()
            version = [stat.st_size, stat.st_mtime_ns]
            is_known = version in (before.get(digest), verified.get(digest))
            if is_known or file_hash(path, "md5") == digest.removesuffix(".dir"):
                verified[digest] = version
                return True
            path.unlink()
            say(
                f"Warning: {name} was edited or damaged, and so was its copy in DVC's cache. That "
                "copy is now dropped, so its stage runs again unless `dvc pull` restores it."
            )
        return False

    for digest, name in dict(_outputs(cache)).items():
        if is_intact(digest, name) and digest.endswith(".dir"):
            for file in read_json(_object(cache, digest)):
                is_intact(file["md5"], f"{name}/{file['relpath']}")
    if verified != before:
        write_json(state_folder() / VERIFIED_FILE, {"format": FORMAT, "files": verified})


def earlier_outputs(output: Path) -> dict[Path, Path]:
    """The files that the stage with this output made last time, each with its cached copy.

    DVC deletes all of a stage's outputs when one of its runs is new. None are given if the stage's
    files are as they were, since it was then forced to run again.
    """
    stages = _load(Path("dvc.lock")).get("stages", {}).values()
    stage = next(
        (s for s in stages if any(Path(o["path"]) == output for o in s.get("outs", ()))), None
    )
    if not stage or not (cache := _cache_folder()):
        return {}
    files = [dep for dep in stage.get("deps", ()) if Path(dep["path"]).is_file()]
    if all(dep.get("md5") == file_hash(Path(dep["path"]), "md5") for dep in files):
        return {}
    found: dict[Path, Path] = {}
    for out in stage["outs"]:
        if (digest := out.get("md5", "")).endswith(".dir") and _object(cache, digest).exists():
            listed = read_json(_object(cache, digest))
            found |= {Path(out["path"], f["relpath"]): _object(cache, f["md5"]) for f in listed}
    return found


def _cache_folder() -> Path | None:
    """An experiment's temporary copy of the project names the cache in its own configuration."""
    from dvc.config import Config

    here = Path.cwd()
    if not (found := [each for each in (here, *here.parents) if (each / ".dvc").is_dir()]):
        return None
    own = found[0] / ".dvc"
    return Path(Config(str(own))["cache"].get("dir", own / "cache"))


def _object(cache: Path, digest: str) -> Path:
    return cache / "files" / "md5" / digest[:2] / digest[2:]


def _outputs(cache: Path) -> Iterator[tuple[str, str]]:
    """The hash and path of each result that DVC could restore, by its run cache or dvc.lock."""
    stages = [_load(entry) for entry in cache.glob("runs/*/*/*") if not entry.suffix]
    for stage in (*stages, *_load(Path("dvc.lock")).get("stages", {}).values()):
        for out in stage.get("outs", ()):
            if out.get("hash") == "md5" and "md5" in out and out["path"].startswith("results/"):
                yield out["md5"], out["path"]


def _load(path: Path) -> Any:
    try:
        # The base loader reads every value as a string, even a hash that is all digits.
        return yaml.load(path.read_bytes(), getattr(yaml, "CBaseLoader", yaml.BaseLoader)) or {}
    except (OSError, yaml.YAMLError):  # DVC restores nothing from such a file either.
        return {}


def _read_verified() -> dict[str, list[int]]:
    with suppress(OSError, ValueError):  # Then every file is read again.
        if (stored := read_json(state_folder() / VERIFIED_FILE)).get("format") == FORMAT:
            return dict(stored["files"])
    return {}
