"""The download, a `data_dir` and the bundled sample go through the same readers."""

import gzip
import hashlib
import io
import zipfile
from types import SimpleNamespace

import pandas as pd
import pytest

from promptrig.data.datasets import domains, glue, local_files, qrecc, xsum
from promptrig.data.origins import SAMPLE, fetch
from promptrig.data.prepared import SPLITS
from promptrig.errors import UserError
from promptrig.files import read_jsonl
from promptrig.specs import DataSpec

PARTS = {"qrecc": "", "xsum": "", "domains": "politics", "mrpc": "", "qqp": ""}


def checksum(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def glue_rows(name, columns):
    table = pd.read_csv(SAMPLE / name, sep="\t", quoting=3, keep_default_na=False)
    return table[list(columns)].rename(columns=columns).to_dict("records")


@pytest.fixture
def online(server, publish, monkeypatch):
    """The sample, in the place and the form of every official download."""
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for path in (SAMPLE / "qrecc").iterdir():
            archive.write(path, path.name)
    server.files["qrecc.zip"] = stream.getvalue()
    server.files["urls.txt"] = (SAMPLE / domains.XSUM_URL_FILE).read_bytes()
    monkeypatch.setattr(qrecc, "URL", f"{server.url}/qrecc.zip")
    monkeypatch.setattr(qrecc, "CHECKSUM", checksum(server.files["qrecc.zip"]))
    monkeypatch.setattr(domains, "URL_LIST", f"{server.url}/urls.txt")
    monkeypatch.setattr(domains, "URL_LIST_CHECKSUM", checksum(server.files["urls.txt"]))
    publish(xsum.HUB_NAME, {s: list(read_jsonl(SAMPLE / f"xsum/{s}.jsonl")) for s in SPLITS})
    return server


def publish_glue(publish, name):
    if name == "mrpc":
        columns = {"#1 String": "sentence1", "#2 String": "sentence2", "Quality": "label"}
        splits = {split: glue_rows(file, columns) for split, file in glue.MRPC.files.items()}
    else:
        columns = {"question1": "question1", "question2": "question2", "is_duplicate": "label"}
        splits = {split: glue_rows(file, columns) for split, file in glue.QQP.files.items()}
        splits["test"] = [{"question1": "a", "question2": "b", "label": -1}]
    publish(glue.HUB_NAME, splits, name)


@pytest.mark.parametrize("name", PARTS)
def test_the_three_origins_give_the_same_rows(prepare, copy, online, publish, name):
    if name in ("mrpc", "qqp"):
        publish_glue(publish, name)
    for path in list(copy.glob(f"{name.replace('domains', 'xsum')}/*")):
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    sample = prepare(name, "sample", part=PARTS[name])
    for origin in ("folder", "download"):
        assert prepare(name, origin, part=PARTS[name]).splits == sample.splits


@pytest.mark.parametrize("name", PARTS)
def test_the_manifest_hashes_the_files_that_the_plan_watches(prepare, copy, project, name):
    manifest = prepare(name, part=PARTS[name]).manifest
    watched = local_files(DataSpec(name=name, origin="folder", data_dir="copy"))
    hashes = {path.relative_to(copy).as_posix(): checksum(path.read_bytes()) for path in watched}
    assert manifest["inputs"] == hashes
    for split, stated in manifest["splits"].items():
        content = (project / "out" / PARTS[name] / f"{split}.jsonl").read_bytes()
        assert f"sha256:{stated['sha256']}" == checksum(content)
        assert stated["rows"] == content.count(b"\n")


def test_a_download_is_fetched_once_and_again_if_its_copy_is_damaged(project, server):
    server.files["a.txt"] = b"whole"
    arguments = f"{server.url}/a.txt", checksum(b"whole")
    fetch(*arguments)
    fetch(*arguments).write_bytes(b"damaged")
    assert server.requests == ["a.txt"]
    assert fetch(*arguments).read_bytes() == b"whole"


def test_a_broken_download_is_tried_again_after_a_longer_wait(project, server, monkeypatch):
    server.files["a.txt"], waits = b"the whole file", []
    server.cut.add("a.txt")

    def wait(seconds):
        waits.append(seconds)
        if len(waits) == 2:
            server.cut.clear()

    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=wait))
    assert fetch(f"{server.url}/a.txt", checksum(b"the whole file")).exists() and waits == [1, 2]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda server: server.files.update({"qrecc.zip": b"other"}), "not have the checksum"),
        (lambda server: server.cut.add("qrecc.zip"), "Cannot download .*IncompleteRead"),
        (lambda server: server.files.clear(), "Cannot download .*404"),
    ],
    ids=["changed", "cut", "gone"],
)
def test_a_failed_download_leaves_nothing(prepare, online, project, fault, message, monkeypatch):
    monkeypatch.setattr("promptrig.data.origins.RETRIES", 0)
    fault(online)
    with pytest.raises(UserError, match=message):
        prepare("qrecc", "download")
    assert not list(project.glob("*out*"))
    assert {path.name for path in (project / ".promptrig/downloads").iterdir()} <= {".lock"}
