"""MLflow's own server, with a front page that starts on the saved view of the runs.

MLflow 3.18 starts every new browser on its view for generative AI, which shows no runs, and drops
a saved view on Back or Reload. What it then shows lives in the browser's storage, and a server
never sees what follows the # of an address. So only a script can preset these.
"""

import os
from pathlib import Path
from typing import Any

# JSON with the `address` to start on, and `states`: each experiment's saved view, by its id.
START_VIEW = "PROMPTRIG_UI_START_VIEW"
# A choice that the user has made in the UI is kept.
DEFAULTS = """<script>{
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] ??= "true";
const view = %s;
for (const [experiment, state] of Object.entries(view?.states ?? {})) {
  const key = `MLflowLocalStorage-1.1-ExperimentPage-["${experiment}"]-ReactComponentState`;
  const columns = String(JSON.parse(localStorage[key] ?? "{}").selectedColumns ?? "");
  const preset = `promptrig.columns.${experiment}`;
  const ours = String(state.selectedColumns);
  if (!columns || (columns === localStorage[preset] && columns !== ours)) {
    localStorage[key] = JSON.stringify(state);
    localStorage[preset] = ours;
  }
}
if (view && !location.hash) history.replaceState(null, "", view.address);
}</script>"""


def create_app() -> Any:
    """The entry point behind `mlflow ui --app-name promptrig`."""
    from mlflow.server import app as pages
    from mlflow.server.fastapi_app import app

    page = Path(pages.static_folder, "index.html").read_bytes()
    script = (DEFAULTS % os.environ.get(START_VIEW, "null").replace("<", r"\u003c")).encode()
    pages.view_functions["serve"] = lambda: page.replace(b"<head>", b"<head>" + script, 1)
    return app
