import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ruamel.yaml import YAML

from promptrig.data.datasets import get_dataset
from promptrig.data.origins import SAMPLE
from promptrig.data.prepared import SPLITS, read_manifest, read_split
from promptrig.specs import DataSpec


@pytest.fixture
def prepare(project):
    """Prepare a data set into `out`. The result has each split's rows, and the manifest."""

    def run(name, origin="folder", data_dir="copy", part="", **fields):
        spec = DataSpec(name=name, origin=origin, data_dir=str(data_dir), **fields)
        get_dataset(name).prepare(spec, project / "out")
        folder = project / "out" / part
        splits = {split: list(read_split(folder, split)) for split in SPLITS}
        return SimpleNamespace(**splits, splits=splits, manifest=read_manifest(folder))

    return run


@pytest.fixture
def copy(project):
    """A `data_dir` that holds the bundled sample."""
    return shutil.copytree(SAMPLE, project / "copy")


@pytest.fixture
def server(monkeypatch):
    """A loopback server of `files`. Of those in `cut`, it sends half and hangs up."""
    state = SimpleNamespace(files={}, cut=set(), requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.lstrip("/")
            state.requests.append(name)
            content = state.files.get(name, b"")
            self.send_response(200 if name in state.files else 404)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if name in state.cut else content)

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        state.url = f"http://127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        httpd.shutdown()


@pytest.fixture
def publish(project, monkeypatch):
    """Write a data set as the hub holds it. `datasets`, kept offline, takes the folder for it."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", project / "cache")

    def write(name, splits, config="default"):
        folder = project / name
        (folder / config).mkdir(parents=True)
        for split, rows in splits.items():
            table = rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows)
            pq.write_table(table, folder / config / f"{split}.parquet")
        files = [{"split": split, "path": f"{config}/{split}.parquet"} for split in splits]
        with (folder / "README.md").open("w") as card:
            card.write("---\n")
            YAML().dump({"configs": [{"config_name": config, "data_files": files}]}, card)
            card.write("---\n")

    return write
