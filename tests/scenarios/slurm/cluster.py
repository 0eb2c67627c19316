"""A private Slurm cluster for one test, and its jobs."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from textwrap import dedent

from harness import BUILD, ROOT, Training, clean_environment, wait_for

PRIVATE_SLURM = ROOT / "contrib/private-slurm"
LISTENER = f"{sys.executable} {Path(__file__).with_name('listener.py')}"
# Before the trainer, with `srun --mpi=pmi2`: SIGUSR2 then has it call MPI_Abort.
UNDER_MPI = f"env LD_PRELOAD={BUILD}/tests/programs/libaborter.so"
SAVE_AT_3 = ("--at", "after:3=save", "--at", "after:3=wait")
PATIENCE_S = 150
ENDED = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "PREEMPTED", "NODE_FAIL"}


def until(condition, what):
    """Like wait_for, but gentler, for conditions that start a process."""
    return wait_for(lambda: condition() or time.sleep(0.2), what, PATIENCE_S)


def text_of(path):
    with suppress(FileNotFoundError):
        return path.read_text(errors="replace")
    return ""


class Cluster:
    def __init__(self, build, state, work, options):
        self.state, self.work = state, work
        self.marked = {}  # job id: its partition's PreemptMode; see Job.completion
        self.process = subprocess.Popen(
            [PRIVATE_SLURM, "--build", build, "--state", state, *options]
            + ["--", "sh", "-c", "echo up; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.process.stdout.readline() == b"up\n", "the cluster did not start"
        self.env = clean_environment(
            SLURM_CONF=state / "slurm.conf",
            PATH=f"{build}/runtime/command:{os.environ['PATH']}",
            REPRIEVE_INTERFACE="lo",
        )

    def close(self):
        self.process.communicate(timeout=PATIENCE_S)

    def call(self, *command, env=None, **options):
        """Runs a command to its end, whatever its status."""
        if "input" not in options:
            options["stdin"] = subprocess.DEVNULL
        return subprocess.run(
            [str(word) for word in command],
            env=self.env | (env or {}),
            cwd=self.work,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
            **options,
        )

    def ask(self, *command, **options):
        result = self.call(*command, **options)
        assert result.returncode == 0, f"{command}: {result.stderr}"
        return result.stdout

    def submit(self, script, *flags, **options):
        """Submits a bash script, which may begin with #SBATCH lines."""
        path = self.work / "job.sh"
        path.write_text("#!/bin/bash\n" + dedent(script).lstrip("\n") + "\n")
        return Job(self, self.ask("sbatch", "--parsable", *flags, path, **options).strip())

    def preempt(self):
        """Takes every node from the jobs that run there, and gives them back at once."""
        nodes = len(re.findall("^NodeName=", text_of(self.state / "slurm.conf"), re.M))
        flags = ["--partition=urgent", "--exclusive", f"--nodes={nodes}", "--output=/dev/null"]
        if self.ask("sinfo", "--version").split()[1] >= "24.05":
            self.note_marks()
        self.ask("sbatch", "--no-requeue", *flags, "--wrap=true")

    def note_marks(self):
        for line in self.ask("squeue", "-h", "-t", "running", "-o", "%i %P").splitlines():
            job_id, name = line.split()
            partition = self.ask("scontrol", "show", "partition", name)
            if "GraceTime=0 " not in partition:
                self.marked[job_id] = re.search(r"PreemptMode=(\w+)", partition)[1]

    def controller_pid(self):
        return int((self.state / "slurmctld.pid").read_text())

    def freeze_controller(self):
        """Its other threads go on answering until one of them has taken the signal."""
        pid = self.controller_pid()
        os.kill(pid, signal.SIGSTOP)
        wait_for(lambda: status_of(pid, "State") == "T", "the controller to stop")

    def thaw_controller(self):
        os.kill(self.controller_pid(), signal.SIGCONT)

    def drained_nodes(self):
        return self.ask("sinfo", "--noheader", "--list-reasons").strip()


class Job:
    def __init__(self, cluster, job_id):
        self.cluster, self.id = cluster, job_id

    def field(self, name):
        line = self.cluster.ask("squeue", "-h", "-t", "all", "-j", self.id, "-O", f"{name}:64")
        return line.split()[0]

    @property
    def state(self):
        return self.field("State")

    @property
    def restarts(self):
        return int(self.field("RestartCnt"))

    @property
    def exit_code(self):
        record = self.cluster.ask("scontrol", "show", "job", self.id)
        code, number = map(int, re.search(r" ExitCode=(\d+):(\d+)", record).groups())
        return code or -number

    @property
    def output(self):
        return text_of(self.cluster.work / f"slurm-{self.id}.out")

    def await_output(self, text, times=1):
        until(lambda: self.output.count(text) >= times, f"{text!r} in the output")

    def await_restarts(self, count):
        def reached():
            ended = self.state in ENDED
            restarts = self.restarts
            assert restarts >= count or not ended, f"the job has ended:\n{self.output}"
            return restarts >= count

        until(reached, f"restart {count}")

    def end(self):
        """Waits for the job's end, and gives its state and its count of restarts."""
        until(lambda: self.state in ENDED, "the job's end")
        return self.state, self.restarts

    def completion(self, restarts):
        """What end() gives for a job that succeeds after that many restarts.

        From 24.05 Slurm marks a job at the start of a grace time, and a requeue leaves the mark
        on. At its last exit the job is then treated as one that has just been preempted.
        """
        mode = self.cluster.marked.get(self.id)
        if mode == "CANCEL":
            assert self.exit_code == 0
            return "PREEMPTED", restarts
        return "COMPLETED", restarts + (mode == "REQUEUE")

    def signal(self, name, *flags):
        self.cluster.ask("scancel", f"--signal={name}", *flags, self.id)

    def cancel(self):
        self.cluster.ask("scancel", self.id)

    def update(self, change):
        self.cluster.ask("scontrol", "update", f"JobId={self.id}", change)

    def end_in(self, seconds):
        self.update(f"EndTime=now+{seconds}")
        self.look_again()

    def settled_state(self):
        return until(lambda: (state := self.state) != "SIGNALING" and state, "a signal to arrive")

    def look_again(self):
        """Wardens ask the controller after a SIGCONT, which saves a minute's wait."""
        for scope in ([], ["--batch"]):
            # scancel sleeps five seconds or more if a SIGCONT is on its way or the job is queued.
            if self.settled_state() == "RUNNING":
                # The job may be on its way out by now.
                self.cluster.call("scancel", "--signal=CONT", *scope, self.id)


class JobTraining(Training):
    """A training that Slurm launches."""

    def line(self, *options, **faults):
        """The trainer as a shell command, with faults injected if any are given."""
        variables = [f"{name}={value}" for name, value in self.faults(**faults).items()]
        prefix = ["env", *variables] if faults else []
        return shlex.join([*prefix, *self.command("--step-ms", 50, *options)])

    def slow_save(self):
        """A gate, and the faults that hold saves until it is unlinked."""
        gate = self.gate()
        return gate, {"FAULT_HOLD_WHILE": gate}

    def await_held(self, gate):
        wait_for(gate.with_suffix(".held").exists, "a held save or restore")

    def await_run(self, restarts=0):
        """Waits until that run of the job is training, and gives rank 0's process id."""
        return self.await_events("step", 2, rank=0, restarts=restarts)[-1].pid

    def await_script_warden(self):
        """Waits until it has heard of the run. Rank 0's warden tells it, while the ranks go on."""
        socket = variable_of(self.await_run(), "SLURM_REPRIEVE_BATCH")
        warden = re.fullmatch(r"reprieve-warden-(\d+)-\w+", socket)[1]
        journal = self.directory / "journal"
        wait_for(lambda: has_open(warden, journal), "the script's warden to be given the journal")

    def assert_completes(self, job, restarts=1, **how):
        """The job comes back that often, and then finishes as an unbroken run would."""
        job.await_restarts(restarts)
        self.await_run(restarts)
        self.finish()
        assert job.end() == job.completion(restarts)
        self.assert_exact(**how)

    def assert_saved(self):
        """A start by hand goes on from the very step at which the job stopped."""
        ranks = self.events("opened")[0].ranks
        self.finish()
        self.run(ranks=ranks)
        self.assert_exact()


def variable_of(pid, name):
    return re.search(f"(?:^|\0){name}=([^\0]*)", Path(f"/proc/{pid}/environ").read_text())[1]


def has_open(pid, path):
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # closed since it was listed
            if descriptor.samefile(path):
                return True
    return False


def status_of(pid, key):
    return re.search(rf"^{key}:\t(\S+)", Path(f"/proc/{pid}/status").read_text(), re.M)[1]


def parent_of(pid):
    return int(status_of(pid, "PPid"))


def warden_of(pid):
    while Path(f"/proc/{pid}/comm").read_text() != "reprieve-warden\n":
        pid = parent_of(pid)
    return pid
