"""A SLURM cluster of one node on loopback, with daemons, keys and ports of its own."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import time

import psutil

from tests.running import free_port

SEARCH_PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
IS_INSTALLED = all(shutil.which(name, path=SEARCH_PATH) for name in ("munged", "slurmctld", "slurmd", "sbatch"))
PATIENCE_SECONDS = 400
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
MinJobAge=3600
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=100000
PartitionName=all Nodes=localhost Default=YES
"""


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.3)
    return result


class Slurm:
    def __init__(self, folder):
        self.folder = folder
        self.environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": SEARCH_PATH}

    @contextlib.contextmanager
    def running(self):
        folder, key = self.folder, self.folder / "munge.key"
        key.write_bytes(os.urandom(128))
        key.chmod(0o600)
        names = {"host": socket.gethostname().partition(".")[0], "user": getpass.getuser()}
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, ports=(free_port(), free_port()), **names))
        munge_files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        with contextlib.ExitStack() as daemons:
            self._start(daemons, "munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *munge_files)
            wait_for((folder / "munge.socket").exists, "munge")
            self._start(daemons, "slurmctld", "-D")
            self._start(daemons, "slurmd", "-D", "-N", "localhost")
            wait_for(lambda: self("sinfo", "--noheader", "--format=%T") == "idle", "the node")
            try:
                yield self
            finally:
                self("scancel", "--partition=all")
                wait_for(lambda: not self("squeue", "--noheader"), "an empty queue")

    def _start(self, daemons, *command):
        log = daemons.enter_context((self.folder / f"{command[0]}.log").open("w"))
        daemon = daemons.enter_context(subprocess.Popen(command, env=self.environment, stdout=log, stderr=log))
        daemons.callback(daemon.terminate)

    def __call__(self, *command):
        done = subprocess.run(list(map(str, command)), env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def jobs(self):
        return self("squeue", "--noheader", "--states=all", "--format=%A").split()

    def state(self, job):
        return self("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T")

    def final_state(self, job):
        wait_for(lambda: self.state(job) not in ("PENDING", "RUNNING", "COMPLETING"), f"the end of job {job}")
        return self.state(job)

    def processes(self, job):
        """Those that were started inside the job, wherever they now hang in the tree of processes."""
        marks = {"SLURM_JOB_ID": job, "SLURM_CONF": self.environment["SLURM_CONF"]}
        found = psutil.process_iter(["environ"])
        return [process for process in found if marks.items() <= (process.info["environ"] or {}).items()]
