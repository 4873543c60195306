"""One study uses one revision of each model and data set, against a hub on the loopback."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from promptrig.errors import UserError
from promptrig.files import read_json, write_json
from promptrig.models import refs
from promptrig.models.revisions import PINNED
from promptrig.plan.build import draw_up, write_plan
from support.checkout import ROOT, set_params

OLD, NEW, OTHER = "a" * 40, "b" * 40, "c" * 40
MODEL, DATA = "team/model", "team/MyData"
TASK = {"hub": DATA, "source": "s", "target": "t", "backbone": MODEL}


@pytest.fixture
def hub(project, monkeypatch):
    """Every branch of every repository is at `latest`."""
    state = SimpleNamespace(latest=OLD, asked=[], cache=project / "hf/hub")
    refs._find.cache_clear()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append(self.path)
            commit = next((each for each in (OLD, NEW, OTHER) if each in self.path), state.latest)
            is_data = self.path.startswith("/api/datasets/")
            body = json.dumps({"id": DATA, "sha": commit} if is_data else {"model_type": "t5"})
            self.send_response(200)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", f'"{commit}"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body.encode())

        do_HEAD, log_message = do_GET, lambda *_: None

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("HF_DATASETS_CACHE", str(project / "hf/datasets"))
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", address)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(state.cache))
        yield state
        server.shutdown()


def planned(project, task=None, **run):
    """The revisions of the model and the data set in a workspace's plan, as a new process finds."""
    refs._find.cache_clear()
    params = {"profile": "own", "own_methods": ["lora"], "own_tasks": {"mine": TASK | (task or {})}}
    write_json(project / "params.yaml", params | {"overrides": {"own": {"all": run}}})
    write_plan(project / "params.yaml", papers=False)
    folder = project / "results/own/plan"
    [job] = read_json(folder / "train_own@mine-lora-0.json")["args"]["jobs"]
    data = read_json(folder / "prepare_own@mine.json")["args"]["spec"]
    return job["spec"].get("backbone_revision"), data.get("hub_revision")


def pins(project):
    return read_json(project / "revisions.json")


def earlier_run(project, folder, model, commit):
    config = {"backbone": model, "backbone_revision": None}
    record = {"config": config, "provenance": {"model_revision": commit}}
    write_json(project / "results" / folder / "run.json", record)


def test_a_commit_in_mid_study_changes_nothing_and_the_hub_is_asked_no_more(project, hub):
    assert planned(project) == (OLD, OLD)
    assert pins(project) == {"format": 1, "models": {MODEL: OLD}, "datasets": {DATA: OLD}}
    hub.latest, hub.asked = NEW, []
    assert planned(project) == (OLD, OLD)
    assert refs.find_model(MODEL).revision == OLD and not hub.asked


def test_null_moves_one_entry_on(project, hub):
    planned(project)
    hub.latest = NEW
    earlier_run(project, "own/runs/a", MODEL, OLD)
    write_json(project / "revisions.json", pins(project) | {"models": {MODEL: None}})
    assert planned(project) == (NEW, OLD) and pins(project)["models"] == {MODEL: NEW}


def test_a_commit_in_the_settings_wins_and_a_branch_is_pinned_too(project, hub):
    planned(project)
    assert planned(project, {"hub_revision": OTHER}, backbone_revision=OTHER) == (OTHER, OTHER)
    for hub.latest in (NEW, OTHER):
        assert planned(project, {"hub_revision": "dev"}, backbone_revision="dev") == (NEW, NEW)
    assert pins(project)["models"] == {MODEL: OLD, f"{MODEL}@dev": NEW}


@pytest.mark.parametrize("cached", [True, False])
def test_earlier_results_keep_their_revisions_if_those_are_cached(project, hub, cached):
    hub.latest = NEW
    for name, commit in (("a", OTHER), ("b", OLD), ("c-domains/sport", OLD)):
        earlier_run(project, f"own/runs/{name}", MODEL, commit)
    manifest = {"inputs": {f"{DATA}/short": OLD}}
    write_json(project / "results/own/data/own/mine/manifest.json", manifest)
    if cached:
        for commit in (OLD, OTHER):
            (hub.cache / "models--team--model/snapshots" / commit).mkdir(parents=True)
        (project / "hf/datasets/team___my_data/short/0.0.0" / OLD).mkdir(parents=True)
    assert planned(project) == ((OLD, OLD) if cached else (NEW, NEW))


def test_offline_the_cache_decides_and_what_it_lacks_is_a_warning(project, hub, monkeypatch, capfd):
    refs.find_model(MODEL)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.asked = []
    assert planned(project) == (OLD, None)
    assert f"Warning: {DATA} is not pinned" in capfd.readouterr().err
    (project / "hf/datasets/team___my_data/default/0.0.0" / OTHER).mkdir(parents=True)
    assert planned(project) == (OLD, OTHER) and not hub.asked


def test_the_papers_backbones_are_pinned_unless_runs_have_used_another_commit(project, hub):
    def backbones():
        jobs = draw_up(project / "params.yaml", pin=True).jobs
        return {(job.spec.backbone, job.spec.backbone_revision) for job in jobs}

    shutil.copy(ROOT / "tests/support/default_params.yaml", project / "params.yaml")
    set_params(project, profile="paper", allow_cpu=True)
    assert backbones() <= {(name, commit) for name, (_, commit) in PINNED.items()}
    assert not (project / "revisions.json").exists()
    earlier_run(project, "paper/runs/a", "facebook/bart-large", OLD)
    (hub.cache / "models--facebook--bart-large/snapshots" / OLD).mkdir(parents=True)
    assert ("facebook/bart-large", OLD) in backbones() and not hub.asked


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<<<<<<< HEAD", "not valid JSON"),
        ("[]", "no format"),
        ('{"format": 2}', "Upgrade promptrig"),
        ('{"format": 1, "models": []}', "should map names"),
        ('{"format": 1, "models": {"a/b": "main"}}', "a/b should have a commit"),
    ],
)
def test_a_damaged_file_is_named_and_left_as_it_is(project, hub, text, message):
    (project / "revisions.json").write_text(text)
    with pytest.raises(UserError, match=rf"revisions\.json.*{message}"):
        planned(project)
    assert (project / "revisions.json").read_text() == text
