"""A real Slurm of two nodes, with two pretend GPUs each. It listens everywhere, so it has a network of its own."""

import contextlib
import os
import shutil
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.support.site import require, wait_for

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
GresTypes=gpu
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/%n.pid
SlurmdLogFile={folder}/%n.log
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port=17001 CPUs=8 RealMemory=20000 Gres=gpu:2
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.2 Port=17002 CPUs=8 RealMemory=20000 Gres=gpu:2
PartitionName=all Nodes=n1,n2 Default=YES
"""


class Cluster:
    def __init__(self, folder):
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}
        self._folder = folder
        holder = psutil.Popen(["unshare", "-n", "sleep", "infinity"])
        self.processes = [holder]
        wait_for(lambda: holder.name() == "sleep")
        self.prefix = ("nsenter", "-t", str(holder.pid), "-n")

    def ask(self, *command):
        return subprocess.run(
            [*self.prefix, *command], env=os.environ | self.env, capture_output=True, text=True
        ).stdout

    def _daemon(self, *command):
        with (self._folder / "daemons.log").open("ab") as log:
            self.processes.append(
                psutil.Popen([*self.prefix, *command], env=os.environ | self.env, stdout=log, stderr=log)
            )

    def start(self):
        folder = self._folder
        self.ask("ip", "link", "set", "lo", "up")
        self.ask("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        (folder / "slurm.conf").write_text(CONFIGURATION.format(host=socket.gethostname().split(".")[0], folder=folder))
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1] Flags=nvidia_gpu_env\n")
        for number in (0, 1):
            os.mknod(folder / f"gpu{number}", stat.S_IFCHR | 0o600, os.makedev(1, 3))
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        self._daemon("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_for((folder / "munge.socket").exists)
        self._daemon("slurmctld", "-D")
        for node in ("n1", "n2"):
            self._daemon("slurmd", "-D", "-N", node)
        wait_for(lambda: self.ask("sinfo", "-h", "-N", "-o", "%T").split() == ["idle", "idle"])


@contextlib.contextmanager
def two_nodes():
    absent = [name for name in ("slurmctld", "slurmd", "sbatch", "munged", "ip") if not shutil.which(name)]
    require(not absent and os.geteuid() == 0, f"Slurm's test needs root, and these programs: {absent}")
    # A short path, since it holds sockets.
    with tempfile.TemporaryDirectory() as name:
        cluster = Cluster(Path(name))
        try:
            cluster.start()
            yield cluster
        finally:
            if jobs := cluster.ask("squeue", "-h", "-o", "%A").split():
                cluster.ask("scancel", *jobs)
                wait_for(lambda: not cluster.ask("squeue", "-h"))
            for process in reversed(cluster.processes):
                process.kill()
                process.wait()
