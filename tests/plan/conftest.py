import shutil

import pytest

from promptrig.plan.build import draw_up
from support.checkout import ROOT, set_params


@pytest.fixture
def plan(project):
    """The plan for the default params, with these keys changed."""

    def make(**changes):
        shutil.copy(ROOT / "tests/support/default_params.yaml", project / "params.yaml")
        set_params(project, **changes)
        return draw_up(project / "params.yaml")

    return make
