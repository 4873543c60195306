import tarfile
from pathlib import Path

import pytest

from release.usage import read_json

FIXTURES = Path(__file__).parent / "fixtures/0.1.0"
LATER = FIXTURES.with_name("0.2.0")


@pytest.fixture(scope="session")
def expected():
    return read_json(FIXTURES / "expected.json")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Release 0.1.0's files, and 0.2.0's in a folder of that name.

    Their tiny models are the only ones in an offline hub cache.
    """
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(FIXTURES / "files.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    with tarfile.open(LATER / "files.tar.xz") as archive:
        archive.extractall(folder / LATER.name, filter="data")
    with pytest.MonkeyPatch.context() as patch:
        # The variables are for other processes. This one may have read them already.
        patch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(folder / "hub"))
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        patch.setenv("HF_HUB_CACHE", str(folder / "hub"))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.delenv("DVC_ROOT", raising=False)
        patch.chdir(folder)
        yield folder
