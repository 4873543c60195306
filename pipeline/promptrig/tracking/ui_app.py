"""MLflow's own server, with a front page that starts on training runs.

MLflow 3.18 starts every new browser on its view for generative AI, which shows no runs, whatever
the experiment's kind. The choice lives in the browser's storage, so only a script can preset it.
"""

from pathlib import Path
from typing import Any

# A choice that the user has made in the UI is kept.
DEFAULTS = b"""<script>
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] ??= "true";
</script>"""


def create_app() -> Any:
    """The entry point behind `mlflow ui --app-name promptrig`."""
    from mlflow.server import app as pages
    from mlflow.server.fastapi_app import app

    page = Path(pages.static_folder, "index.html").read_bytes()
    pages.view_functions["serve"] = lambda: page.replace(b"<head>", b"<head>" + DEFAULTS, 1)
    return app
