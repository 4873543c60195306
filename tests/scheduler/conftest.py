import tempfile
from pathlib import Path

import pytest

from scheduler.cluster import running_cluster


@pytest.fixture(scope="module")
def cluster():
    # pytest's own folders can be too long for a socket's name.
    with tempfile.TemporaryDirectory() as folder, running_cluster(Path(folder)):
        yield
