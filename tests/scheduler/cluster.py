"""A real one-node Slurm without accounting, on 127.0.0.1, with all its files in one folder."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from scheduler.toys import eventually
from support.requirements import require, require_programs

PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
PROGRAMS = ("mungekey", "munged", "slurmctld", "slurmd", "sbatch")
ON_THE_CPU = {"use_gpus": False, "cpus": 1, "memory_gb": 1, "poll_seconds": 0.3}
CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser=root
# A requeued job waits for its credential to expire.
AuthInfo=socket={folder}/munge.socket,cred_expire=5
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4096
PartitionName=usual Nodes=n1 Default=YES State=UP PriorityTier=1
PartitionName=urgent Nodes=n1 State=UP PriorityTier=2
"""


def slurm(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stdout.strip()


def jobs(stage, states="all"):
    """The numbers of a stage's jobs."""
    lines = slurm("squeue", "-h", f"--states={states}", "-Si", "-o%i %j").splitlines()
    return [line.split()[0] for line in lines if line.split()[1].startswith(f"{stage}.")]


@contextmanager
def running_cluster(folder):
    require_programs(*PROGRAMS, path=PATH)
    require(os.geteuid() == 0, "root, to start Slurm's daemons")
    host = socket.gethostname().partition(".")[0]
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = [each.getsockname()[1] for each in (a, b)]
    (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, ports=ports, folder=folder))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("PATH", PATH)
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        log = stack.enter_context((folder / "daemons.log").open("w"))

        def start(*command):
            daemon = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)

        subprocess.run(["mungekey", "-c", "-k", folder / "munge.key"], check=True)
        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        start("munged", "-F", "-f", *(f"--{k}={folder}/munge.{v}" for k, v in files.items()))
        eventually((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "n1")
        eventually(lambda: slurm("sinfo", "-h", "-p", "usual", "-o%T") == "idle")
        try:
            yield
        finally:
            slurm("scancel", "--user=root")
            eventually(lambda: not slurm("squeue", "-h"))
