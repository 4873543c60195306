"""Run folders without training, and what MLflow's own client sees of them."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from promptrig.files import value_hash, write_json, write_jsonl, write_text
from promptrig.record import RunRecord
from promptrig.runs.folder import RunFolder
from promptrig.search import Search, Trial
from promptrig.specs import RunSpec, SearchSpec

TESTS = Path(__file__).parents[1]
EXAMPLE = {"id": "1", "source": "Where was <b>he</b> born?", "reference": "Where was Kim born?"}
RUN_FILES = {"run.json", "history.jsonl", "predictions.jsonl", "predictions.json"}
HISTORY = [
    {"step": 0, "epoch": 0.0, "validation_cross_entropy": 4.0},
    {"step": 1, "epoch": 0.5, "cross_entropy": 3.5, "spc_loss": 0.5},
    {"step": 2, "epoch": 1.0, "cross_entropy": 2.5, "spc_loss": 0.25},
    {"step": 2, "epoch": 1.0, "validation_cross_entropy": 3.0},
]


def starting_record(**settings):
    return RunRecord(**_stored(**settings))


def _stored(started=1000.0, code="c0de", source=None, **settings):
    base = {"paper": "spc", "profile": "demo", "task": "qrecc", "backbone": "tiny"}
    prompt = {"method": "spc_prompt_vocab", "family": "prompt", "loss": "spc", "prompt_length": 100}
    config = RunSpec(**base | prompt | settings).model_dump(mode="json")
    provenance = {"started": started, "data_hash": "d" * 64, "code_hash": code, "init_from": source}
    record = {"format": 1, "key": value_hash([config, code]), "config": config}
    return record | {"provenance": provenance, "data": {"description": "Made-up questions"}}


def finished_run(root, history=HISTORY, metrics=None, under="runs", answer="né", **settings):
    record = _stored(**settings)
    record["provenance"] |= {"finished": record["provenance"]["started"] + 60, "device": "abacus"}
    record["metrics"] = metrics or {"rouge2": 41.5}
    record |= {"baseline": {"rouge2": 30.0}, "validation": {"rouge2": 40.0}}
    path = Path(root, "results", "demo", under, RunSpec(**record["config"]).name)
    write_json(path / "run.json", record)
    write_jsonl(path / "history.jsonl", history)
    write_jsonl(path / "predictions.jsonl", [EXAMPLE | {"prediction": answer}])
    write_text(path / "weights.safetensors", "weights")
    return RunFolder.open(path)


def finished_search(started=500.0, **settings):
    """Its second trial wins."""
    trials = []
    for number, rate in enumerate((0.1, 0.3)):
        record = _stored(started + number, trial=number, learning_rate=rate, **settings)
        record |= {"metrics": {}, "validation": {"rouge2": 20.0 + number}}
        record["training"] = {"validation_cross_entropy": 3.0 - number, "best_step": 2}
        chosen = {"learning_rate": rate}
        trials.append(Trial(number=number, settings=chosen, record=record, history=HISTORY))
    spec = RunSpec(**_stored(**settings)["config"])
    return Search(spec=spec, search=SearchSpec(trials=2, space={}), trials=trials, best=1)


def table_listing(root, runs, cell="41.5"):
    tables = Path(root, "results", "demo", "tables")
    write_text(tables / "spc_table2.md", f"| ROUGE-2 |\n| --- |\n| {cell} |\n")
    write_text(tables.parent / "figures" / "spc_table2.svg", "<svg/>")
    files = ["tables/spc_table2.md", "figures/spc_table2.svg"]
    listing = {"format": 1, "target": "spc_table2", "profile": "demo", "files": files}
    write_json(tables / "spc_table2.json", listing | {"runs": [run.key for run in runs]})
    return tables / "spc_table2.json"


class View:
    def __init__(self, root=None, uri=None):
        from mlflow import MlflowClient

        self.client = MlflowClient(uri or f"sqlite:///{quote(str(root))}/mlflow.db")

    def runs(self, condition="", experiment="promptrig"):
        found = self.client.get_experiment_by_name(experiment)
        return self.client.search_runs([found.experiment_id], condition) if found else []

    def tables(self):
        return self.runs(experiment="promptrig-tables")

    def only_run(self):
        (run,) = self.runs()
        return run

    def curve(self, run, name):
        points = self.client.get_metric_history(run.info.run_id, name)
        return sorted((point.step, point.value) for point in points)

    def files(self, run):
        return {file.path for file in self.client.list_artifacts(run.info.run_id)}

    def lengths(self):
        return sorted(int(run.data.params["prompt_length"]) for run in self.runs())


def environment():
    """For child processes, which find the project as a user's would, and can import this file."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    inherited = {name: value for name, value in os.environ.items() if name != "DVC_ROOT"}
    imports = os.pathsep.join(filter(None, (str(TESTS), os.environ.get("PYTHONPATH"))))
    return inherited | {"PATH": path, "PYTHONPATH": imports}


def python(code, cwd, **options):
    return subprocess.Popen([sys.executable, "-c", code], cwd=cwd, env=environment(), **options)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def served(root):
    """`promptrig ui`'s server in a project, with its address."""
    port = free_port()
    server = python(f"from promptrig.tracking.ui import serve; serve({port})", root)
    try:
        wait_for(lambda: server.poll() is not None or listening(port))
        assert server.poll() is None
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait(60)
    wait_for(lambda: not listening(port), 30)
