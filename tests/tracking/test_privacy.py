"""No credential reaches a message, and no text reaches a server unless the project asks."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from promptrig.console import say
from promptrig.errors import UserError
from promptrig.files import read_json, write_json, write_text
from promptrig.runs.folder import RunFolder
from promptrig.tracking.mirror import mirror_runs, mirror_table
from promptrig.tracking.rebuild import mirror_everything
from tracking.support import RUN_FILES, View, finished_run, served


@pytest.mark.parametrize(("typed", "meant"), [("hunter2",) * 2, ("24/hun@ter%402", "24/hun@ter@2")])
def test_a_password_reaches_the_server_and_no_message(project, monkeypatch, capsys, typed, meant):
    sent = []

    class HangsUp(BaseHTTPRequestHandler):
        def do_GET(self):
            if "experiment_id=0" in self.path:
                self.send_response_only(200)
                self.end_headers()
            else:
                sent.append(self.headers["Authorization"])

    with ThreadingHTTPServer(("127.0.0.1", 0), HangsUp) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://bob:{typed}@{address}")
        try:
            mirror_runs([finished_run(project)])
            with pytest.raises(UserError) as raised:
                mirror_everything()
        finally:
            server.shutdown()
    said = capsys.readouterr().err + str(raised.value)
    assert said.count(f"MLflow at http://{address}") == 2
    assert "hun" not in said and "bob" not in said
    assert set(sent) == {f"Basic {base64.b64encode(f'bob:{meant}'.encode()).decode()}"}


def test_any_message_loses_an_address_s_credentials(capsys):
    say("No proxy at http://me:pw@proxy:3128, nor postgresql://db/x?password=pw&a=1. Ask a@b.org")
    assert capsys.readouterr().err == (
        "No proxy at http://proxy:3128, nor postgresql://db/x?&a=1. Ask a@b.org\n"
    )


@pytest.mark.slow
def test_a_server_gets_texts_only_if_the_project_asks(project, tmp_path_factory, monkeypatch):
    run = finished_run(project, answer="SECRET")
    run.record.data.notes, run.record.data.labels = ["Such as 'SECRET'."], ["SECRET"]
    write_json(
        run.path / "run.json",
        run.record.model_dump(mode="json") | {"context": {"examples": [["SECRET", "b"]]}},
    )
    tables = project / "results/demo/tables"
    cells = "row,column,value\nlora,f1,41.5\nlabel/SECRET,lora/f1,3\nlora,output,SECRET\n"
    files = {"tables/t.csv": cells, "tables/t.md": "SECRET", "report.html": "SECRET"}
    for name, text in files.items():
        write_text(tables.parent / name, text)
    listing = {"format": 1, "target": "t", "profile": "demo", "files": list(files)}
    write_json(tables / "t.json", listing | {"runs": [read_json(run.path / "run.json")["key"]]})

    def stored(root):
        return b"".join(path.read_bytes() for path in root.rglob("*") if path.is_file())

    with served(root := tmp_path_factory.mktemp("server")) as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "team")
        mirror_table(tables / "t.json", [RunFolder.open(run.path)])
        view = View(uri=address)
        (sent,) = view.runs(experiment="team")
        assert sent.data.metrics["score"] == 41.5 and view.curve(sent, "cross_entropy")
        assert b"lora,f1,41.5" in stored(root)
        assert b"SECRET" not in stored(root) and b"Kim" not in stored(root)
        write_json(project / "params.yaml", {"mlflow": {"log_texts": True}})
        mirror_everything()
        (sent,) = view.runs(experiment="team")
        assert view.files(sent) == RUN_FILES and b"label/SECRET" in stored(root)
