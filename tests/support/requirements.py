"""What some tests need from the machine. Without it they skip, but in CI they fail."""

import os
import shutil

import pytest


def in_ci():
    return os.environ.get("PROMPTRIG_CI") == "1"


def require(present, what):
    if not present:
        if in_ci():
            pytest.fail(f"CI needs {what}", pytrace=False)
        pytest.skip(f"needs {what}")


def require_programs(*names, path=None):
    missing = [name for name in names if not shutil.which(name, path=path)]
    require(not missing, " and ".join(missing))


def require_chromium():
    """The browser's path."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    require(browser, "chromium")
    return browser


def require_model(name, revision=None):
    """A pretrained model must be in the hub's cache. Only CI downloads one that is not."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    if in_ci():
        # The patterns leave out other frameworks' copies of the weights.
        wanted = ["*.json", "*.txt", "*.model", "model.safetensors"]
        snapshot_download(name, revision=revision, allow_patterns=wanted, ignore_patterns="*/*")
    weights = try_to_load_from_cache(name, "model.safetensors", revision=revision)
    require(isinstance(weights, str), f"the model {name}, which has not been downloaded")
