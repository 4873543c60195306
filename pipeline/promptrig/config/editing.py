"""Changing params.yaml, with its comments and layout kept."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from promptrig.files import write_text


@contextmanager
def edit_params(path: Path) -> Iterator[Any]:
    yaml = YAML()
    yaml.width = 4096
    yaml.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    yield (params := yaml.load(path))
    yaml.dump(params, text := io.StringIO())
    write_text(path, text.getvalue())
