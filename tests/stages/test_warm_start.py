"""A stage in a warm process behaves as one in a process of its own."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from promptrig.stages import warm_client
from tracking.support import wait_for

pytestmark = pytest.mark.skipif(not warm_client._available(), reason="there is no warm start here")

PROBE = """
import json, os, signal, sys, time

def run(arguments):
    signal.signal(signal.SIGUSR2, signal.default_int_handler)
    facts = [os.getpid(), os.getcwd(), os.environ.get("DVC_STAGE"), "torch" in sys.modules, {mark}]
    print(json.dumps(facts), flush=True)
    try:
        time.sleep(float(arguments[1]))
    except KeyboardInterrupt:
        return 130
    return int(arguments[0])
"""
CLIENT = """
import sys
from promptrig.stages.warm_client import delegate
sys.exit(delegate("probe", sys.argv[1:]))
"""


def start(folder, mark=0, status=0, seconds=0, **variables):
    (folder / "probe.py").write_text(PROBE.format(mark=mark))
    command = [sys.executable, "-c", CLIENT, str(status), str(seconds)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    client = subprocess.Popen(command, cwd=folder, env=os.environ | variables, text=True, **pipes)
    return client, json.loads(client.stdout.readline())


def test_each_worker_has_its_own_stage_s_code_folder_environment_and_status(tmp_path_factory):
    for mark, variables in enumerate([{"DVC_STAGE": "first"}, {}]):
        folder = tmp_path_factory.mktemp("stage")
        client, (_, *facts) = start(folder, mark, status=3 + mark, **variables)
        assert facts == [str(folder), variables.get("DVC_STAGE"), True, mark]
        client.communicate(timeout=60)
        assert client.returncode == 3 + mark


def test_ctrl_c_reaches_the_worker(tmp_path):
    client, _ = start(tmp_path, seconds=600)
    time.sleep(0.5)
    client.send_signal(signal.SIGINT)
    assert client.wait(60) == 130


def test_slurm_s_warning_reaches_the_worker_and_spares_the_stage(tmp_path):
    client, _ = start(tmp_path, seconds=600)
    time.sleep(0.5)
    client.send_signal(signal.SIGUSR2)
    assert client.wait(60) == 130


def test_the_worker_dies_with_its_stage(tmp_path):
    client, (worker, *_) = start(tmp_path, seconds=600)
    process = psutil.Process(worker)
    client.kill()
    assert client.communicate(timeout=60) == ("", "")
    # The pipes would also close if it only let go of them.
    wait_for(lambda: not process.is_running(), seconds=60)


def test_a_killed_worker_fails_its_stage(tmp_path):
    client, (worker, *_) = start(tmp_path, seconds=600)
    assert Path(f"/proc/{worker}/cwd").resolve() == tmp_path
    os.kill(worker, signal.SIGKILL)
    assert "killed" in client.communicate(timeout=60)[1]
    assert client.returncode == 137
