"""Set-up on a copy of its files. The install itself needs a registry, and CI runs that."""

import ast
import importlib.util
import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.requirements import require_programs

ROOT = Path(__file__).parents[1]
FILES = (
    "Makefile",
    "pyproject.toml",
    "requirements.lock",
    "tools/setup_venv.py",
    "pipeline/promptrig/environment.py",
)


@pytest.fixture
def download(tmp_path, monkeypatch):
    """The project as a zip file gives it, on a machine where git knows nobody."""
    root = tmp_path / "my project"
    for name in FILES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, root / name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    return root


def set_up(root, interrupt=False):
    """Whether it installed. An install leaves a file that counts the installs into this .venv."""
    spec = importlib.util.spec_from_file_location("setup_venv", root / "tools" / "setup_venv.py")
    script, calls = importlib.util.module_from_spec(spec), []
    spec.loader.exec_module(script)

    def install():
        calls.append(True)
        with (root / ".venv" / "installs").open("a") as counter:
            counter.write("+")
        if interrupt:
            raise KeyboardInterrupt

    script.install = install
    script.main()
    return bool(calls)


def installs(root):
    return len((root / ".venv" / "installs").read_text())


def test_it_installs_once_and_again_when_the_lock_changes(download, capsys):
    assert [set_up(download), set_up(download)] == [True, False]
    assert "source .venv/bin/activate" in capsys.readouterr().err
    with (download / "requirements.lock").open("a") as lock:
        lock.write("another==1\n")
    assert set_up(download) and installs(download) == 2
    assert (download / ".venv/bin/activate").read_text().count("DVC_NO_ANALYTICS") == 1


def test_an_interrupted_install_starts_from_nothing(download):
    with pytest.raises(KeyboardInterrupt):
        set_up(download, interrupt=True)
    assert set_up(download) and installs(download) == 1


def test_a_moved_project_gets_a_new_environment(download):
    set_up(download)
    moved = download.rename(download.with_name("moved"))
    assert set_up(moved) and installs(moved) == 1
    assert "my project" not in (moved / ".venv/bin/activate").read_text()


def test_an_environment_that_the_user_made_is_never_deleted(download):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", download / ".venv"], check=True)
    with pytest.raises(KeyboardInterrupt):
        set_up(download, interrupt=True)
    assert set_up(download) and installs(download) == 2


def test_an_old_python_is_told_what_to_do(download, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="PYTHON="):
        patch.setattr(sys, "version_info", (3, 10, 13))
        set_up(download)
    assert not (download / ".venv").exists()


def test_the_advice_for_a_zip_download_gives_a_commit_and_then_ends(download, capsys):
    (download / ".gitignore").write_text(".venv\n")
    set_up(download)
    advice = [line for line in capsys.readouterr().err.splitlines() if line.startswith("    git")]
    subprocess.run(["sh", "-ec", "\n".join([*advice, "git log"])], cwd=download, check=True)
    set_up(download)
    assert "git" not in capsys.readouterr().err


def test_make_repro_checks_and_runs_dvc_in_the_environment_without_telemetry(download, monkeypatch):
    require_programs("make")
    set_up(download)
    for name in ("DVC_NO_ANALYTICS", "MAKEFLAGS"):
        monkeypatch.delenv(name, raising=False)
    dvc = download / ".venv" / "bin" / "dvc"
    dvc.write_text('#!/bin/sh\necho "$*, $DVC_NO_ANALYTICS, $(command -v python3)"\n')
    dvc.chmod(0o755)
    shutil.copy(dvc, dvc.with_name("promptrig"))
    command = ["make", "-s", "repro", "TARGET=spc_table2", f"PYTHON={sys.executable}"]
    output = subprocess.check_output(command, cwd=download, text=True)
    where = f"1, {download}/.venv/bin/python3"
    assert output == f"check, {where}\nrepro spc_table2, {where}\n"


def test_the_lock_pins_every_dependency_within_its_range_and_names_no_registry():
    lines = (ROOT / "requirements.lock").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    assert not any("://" in line for line in lines)
    assert {tuple(each.operator for each in pin.specifier) for pin in pins} == {("==",)}
    locked = {canonicalize_name(pin.name): next(iter(pin.specifier)).version for pin in pins}
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras = [
        each for extra in settings["project"]["optional-dependencies"].values() for each in extra
    ]
    for needed in map(Requirement, settings["project"]["dependencies"] + extras):
        assert locked[canonicalize_name(needed.name)] in needed.specifier
    assert settings["tool"]["uv"]["dependency-metadata"][0]["version"] == locked["torch"]


def declared(*extras):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    optional = [each for extra in extras for each in project["optional-dependencies"][extra]]
    needs = map(Requirement, project["dependencies"] + optional)
    return {canonicalize_name(needed.name): needed.specifier for needed in needs}


def imported(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_library_that_the_package_imports_is_declared():
    libraries = {*imported("pipeline"), *imported("stages")} - {*sys.stdlib_module_names}
    providers, allowed = packages_distributions(), declared("parser").keys()
    undeclared = [
        name
        for name in libraries - {"promptrig"}
        if allowed.isdisjoint(map(canonicalize_name, providers.get(name, [name])))
    ]
    assert "torch" in libraries and not undeclared


def test_a_users_torch_stays_and_libraries_whose_internals_we_use_stay_as_tested():
    ranges = declared()
    assert all(version in ranges["torch"] for version in ("2.11.0+cu126", "2.14.0"))
    assert "2.10.0" not in ranges["torch"]
    for line in (ROOT / "requirements.lock").read_text().splitlines():
        name, _, version = line.partition("==")
        if name in ("dvc", "transformers"):
            major, minor = map(int, version.split(".")[:2])
            assert not any(f"{major}.{other}.0" in ranges[name] for other in (minor - 1, minor + 1))
