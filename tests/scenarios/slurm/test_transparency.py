"""Any program behaves under a warden as it does without one."""

import os
import pty
import re
import select
import signal
import subprocess
import sys

import pytest
from cluster import LISTENER, PATIENCE_S, until, warden_of

SRUN = ["srun", "--quiet", "--reprieve"]


def listener_pid(job):
    job.await_output("listening")
    return int(re.search(r"listening (\d+)", job.output)[1])


def signals_heard(job, pid):
    """Sends one last signal through the warden. All that it forwards arrive before that one."""
    os.kill(warden_of(pid), signal.SIGRTMIN)
    job.await_output("got RTMIN")
    return re.findall(r"got (\w+)", job.output)[:-1]


def test_input_output_and_status_pass_through(cluster):
    result = cluster.call(*SRUN, "sh", "-c", "tr a-z A-Z; exit 7", input="hello\n")
    assert (result.stdout, result.returncode) == ("HELLO\n", 7)


def test_death_by_a_signal_is_reported_as_one(cluster):
    result = cluster.call("srun", "--reprieve", "sh", "-c", "kill -USR1 $$")
    assert result.returncode == 128 + signal.SIGUSR1
    assert "User defined signal 1" in result.stderr


def test_a_task_starts_with_the_same_signal_state_and_descriptors(cluster):
    report = "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; [ $$ = $SLURM_TASK_PID ]"
    plain = cluster.ask("srun", "bash", "-c", report)
    assert cluster.ask(*SRUN, "bash", "-c", report) == plain


def test_a_pmi_fd_left_over_from_another_step_is_ignored(cluster):
    """A job that an MPI rank submits inherits the variable, and it then names one of Slurm's."""
    report = ["--mpi=none", "ls", "/proc/self/fd"]
    plain = cluster.ask("srun", *report)
    for number in range(3, 16):
        assert cluster.ask(*SRUN, *report, env={"PMI_FD": str(number)}) == plain, number


def test_multi_prog_runs_each_task_under_its_own_warden(cluster, work):
    (work / "parent").write_text("echo $1 $(cat /proc/$PPID/comm)\n")
    (work / "tasks").write_text("0 sh parent first\n1 sh parent second\n")
    lines = cluster.ask(*SRUN, "-n2", "--multi-prog", "tasks").splitlines()
    assert sorted(lines) == ["first reprieve-warden", "second reprieve-warden"]


def test_mpi_ranks_find_each_other(cluster, work):
    (work / "sum.c").write_text(
        "#include <mpi.h>\n#include <stdio.h>\n"
        "int main(void) { int rank, sum; MPI_Init(0, 0); MPI_Comm_rank(MPI_COMM_WORLD, &rank);"
        "MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);"
        'printf("%d\\n", sum); return MPI_Finalize(); }'
    )
    cluster.ask("mpicc.mpich", "sum.c", "-o", "sum")
    assert cluster.ask(*SRUN, "--mpi=pmi2", "-N2", "-n3", "./sum").split() == ["3"] * 3


def test_a_terminal_gives_its_interrupt_once(cluster, work):
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    command = [*SRUN, "--pty", *LISTENER.split(), "RTMIN=0"]
    srun = subprocess.Popen(
        command, env=cluster.env, cwd=work, stdin=theirs, stdout=theirs, stderr=theirs
    )
    screen = bytearray()

    def shown(pattern):
        try:
            screen.extend(os.read(ours, 4096))
        except BlockingIOError:
            return re.search(pattern, screen)

    pid = int(until(lambda: shown(rb"listening (\d+)\r"), "the program")[1])
    os.write(ours, b"\x03")
    until(lambda: shown(b"got INT"), "the interrupt")
    os.kill(warden_of(pid), signal.SIGRTMIN)
    until(lambda: shown(b"got RTMIN"), "the last signal")
    assert srun.wait(PATIENCE_S) == 0
    assert screen.count(b"got INT") == 1
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("launcher", "flags"),
    [("srun", []), ("exec", ["--batch"]), ("exec", ["--full"])],
    ids=["steps", "batch", "full"],
)
def test_each_signal_from_slurm_arrives_once(cluster, launcher, flags):
    job = cluster.submit(f"{launcher} {LISTENER}", "--reprieve")
    pid = listener_pid(job)
    names = ["USR1", "USR2", "HUP", "TERM"]
    for name in names:
        job.signal(name, *flags)
        job.await_output(f"got {name}")
    assert signals_heard(job, pid) == names
    (cluster.work / "finish").touch()
    assert job.end() == ("COMPLETED", 0)


def test_a_signal_for_the_warden_alone_is_forwarded(cluster):
    job = cluster.submit(f"srun {LISTENER}", "--reprieve")
    pid = listener_pid(job)
    for name in ("TERM", "USR1"):
        os.kill(warden_of(pid), signal.Signals[f"SIG{name}"])
        job.await_output(f"got {name}")
    assert signals_heard(job, pid) == ["TERM", "USR1"]


def test_a_script_leads_its_process_group(cluster):
    script = f"""
        trap : USR2 HUP
        {LISTENER} HUP=0 &
        until [ -e go ]; do sleep 0.1; done
        kill -HUP -- -$$ && wait
    """
    job = cluster.submit(script, "--reprieve")
    job.await_output("listening")
    job.signal("USR2", "--full")
    job.await_output("got USR2")
    (cluster.work / "go").touch()
    assert job.end() == ("COMPLETED", 0)
    assert re.findall(r"got (\w+)", job.output) == ["USR2", "HUP"]


def test_a_task_does_not_outlive_its_warden(cluster):
    job = cluster.submit(f"srun {LISTENER}", "--reprieve")
    pid = listener_pid(job)
    handle = os.pidfd_open(pid)
    os.kill(warden_of(pid), signal.SIGKILL)
    assert select.select([handle], [], [], PATIENCE_S)[0]
    os.close(handle)


def test_orphans_are_reaped_and_not_waited_for(cluster):
    program = (
        "import os, subprocess, time\n"
        "pid = int(subprocess.check_output('sleep 0.1 >&- & echo $!', shell=True))\n"
        "while os.path.exists(f'/proc/{pid}'): time.sleep(0.05)\n"
        "subprocess.run('sleep 1000 >&- 2>&- & echo $!', shell=True)\n"
    )
    os.kill(int(cluster.ask("reprieve", "run", sys.executable, "-c", program)), signal.SIGKILL)
