"""A machine of its own for each test, made of Linux namespaces, and a real Slurm on it.

It has no network but loopback, and sees no process but its own. So nothing on it can reach a
cluster that the developer uses, and all that a test started there ends when the machine does.
"""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pytest
from sweeps.commands import started

_NAMESPACES = ("--net", "--uts", "--pid", "--mount")

# The shell stays to collect orphans, until `cat` sees the tests' end of its pipe close.
_BOOT = """
set -e
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo label lo:1  # Slurm resolves no name if 127.0.0.1 is alone
echo ready
cat
exit
"""

# A requeued job waits for its old credential to expire, which by default takes two minutes.
_SLURM_CONF = """
ClusterName=tests
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket,cred_expire=15
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=0
GresTypes=gpu
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=32000 Gres=gpu:4
PartitionName=tests Nodes=localhost Default=YES State=UP
"""


class Machine:
    """Attributes:
    folder: For daemons, whose sockets need a short path.
    variables: Those of every command on it, without any that name another cluster.
    """

    def __enter__(self):
        require("unshare", "nsenter", "ip")
        if os.getuid() or subprocess.run(["unshare", *_NAMESPACES, "true"]).returncode:
            pytest.skip("needs root, with the right to make namespaces")
        self.folder = Path(tempfile.mkdtemp(prefix="m", dir="/tmp"))
        self.folder.chmod(0o755)
        theirs = ("SLURM", "SBATCH", "SRUN", "SQUEUE", "SCANCEL", "RAY_ADDRESS", "JAX_COORD")
        self.variables = {
            name: None
            for name in os.environ
            if name.startswith(theirs) or name.lower().endswith("_proxy")
        }
        self._daemons = []
        self._keeper = subprocess.Popen(
            ["unshare", *_NAMESPACES, "--mount-proc", "--kill-child", "bash", "-c", _BOOT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._keeper.stdout.readline() == b"ready\n"
        self._enter = ["nsenter", f"--target={inside(self._keeper).pid}", *_NAMESPACES]
        self._enter.append(f"--wd={Path.cwd()}")
        return self

    def __exit__(self, *error):
        self._keeper.communicate(timeout=60)
        for daemon in self._daemons:
            daemon.wait(60)
        shutil.rmtree(self.folder)

    def train(self, *arguments, log="log", **variables):
        return started(*arguments, log=log, prefix=self._enter, **self.variables | variables)

    def run(self, *command):
        return subprocess.check_output([*self._enter, *command], env=self._env(), text=True)

    def serve(self, *command):
        with Path(f"{Path(command[0]).name}.log").open("w") as log:
            self._daemons.append(
                subprocess.Popen([*self._enter, *command], env=self._env(), stdout=log, stderr=log)
            )

    def wait_until(self, condition, seconds=240):
        deadline = time.monotonic() + seconds
        while not condition():
            assert all(daemon.poll() is None for daemon in self._daemons), "a daemon has ended"
            assert time.monotonic() < deadline, "the wait is over"
            time.sleep(0.3)

    def _env(self):
        return {k: str(v) for k, v in (os.environ | self.variables).items() if v is not None}


def inside(process):
    """The process that `nsenter` or `unshare` has started on the machine."""
    [child] = psutil.Process(process.pid).children()
    return child


def require(*programs):
    if missing := [name for name in programs if shutil.which(name) is None]:
        pytest.skip(f"needs {', '.join(missing)}")


def start_slurm(machine):
    require("munged", "mungekey", "slurmctld", "slurmd", "sbatch")
    folder = machine.folder
    (folder / "spool").mkdir()
    (folder / "slurm.conf").write_text(_SLURM_CONF.format(folder=folder))
    # Slurm shares these out as it would GPUs.
    devices = ("null", "zero", "random", "urandom")
    (folder / "gres.conf").write_text("".join(f"Name=gpu File=/dev/{d}\n" for d in devices))
    machine.variables["SLURM_CONF"] = folder / "slurm.conf"

    machine.run("mungekey", "--create", f"--keyfile={folder}/munge.key")
    files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
    machine.serve(
        "munged", "--foreground", *(f"--{k}={folder}/munge.{v}" for k, v in files.items())
    )
    machine.wait_until((folder / "munge.socket").exists, 30)
    machine.serve("slurmctld", "-D")
    machine.serve("slurmd", "-D")
    machine.wait_until(lambda: machine.run("sinfo", "--noheader", "--format=%t") == "idle\n", 60)
