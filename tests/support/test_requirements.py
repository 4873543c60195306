import pytest

from support.requirements import require_programs


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("1", pytest.fail)])
def test_a_missing_program_skips_a_test_but_fails_it_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("PROMPTRIG_CI", ci)
    # Both are caught, since a skip that escaped would not fail this test.
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="needs absent") as end:
        require_programs("sh", "absent-program")
    assert end.type is outcome.Exception
