"""Who may do what: ordinary users on a root slurmd, strangers at the socket, and site limits."""

import os
import pwd
import re
import shutil
import sys
from pathlib import Path

import pytest
from cluster import LISTENER, parent_of, until, variable_of, warden_of
from harness import BUILD, COMMAND, TRAINER

# Prints the warden's answer to a greeting, or nothing if it hangs up.
GREET = """
import contextlib, os, socket, sys
user = int(sys.argv[2])
if user != os.getuid():
    os.setuid(user)
with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as warden:
    warden.connect("\\0" + sys.argv[1])
    with contextlib.suppress(ConnectionError):
        warden.send(b"hello version=1")
        print(warden.recv(4096).decode(), end="")
"""
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


def identity_of(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return re.findall(r"^(?:Uid|Gid|Groups|CapPrm|CapEff):.*", status, re.M)


@needs_root
def test_an_ordinary_users_job_runs_nothing_as_root(start_cluster, training, work):
    user = pwd.getpwnam("daemon")
    build = work / "build"
    for path in [COMMAND, TRAINER, BUILD / "spank/spank_reprieve.so"]:
        (build / path.relative_to(BUILD)).parent.mkdir(parents=True)
        shutil.copy(path, build / path.relative_to(BUILD))
    shutil.copytree(BUILD / "runtime/run", build / "runtime/run")
    os.chown(training.folder, user.pw_uid, user.pw_gid)
    cluster = start_cluster(build=build)
    line = training.line().replace(str(BUILD), str(build))
    as_user = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
    flags = ["--reprieve", "--partition=cancel", f"--output={training.folder}/output"]
    job = cluster.submit(f"LD_PRELOAD=libm.so.6 srun {line}", *flags, **as_user)

    pid = training.await_run()
    warden = warden_of(pid)
    assert identity_of(warden) == identity_of(pid)
    assert identity_of(pid)[0].split()[1:] == [str(user.pw_uid)] * 4
    assert os.stat(f"/proc/{parent_of(warden)}").st_uid == 0
    assert "LD_PRELOAD" not in Path(f"/proc/{warden}/environ").read_text()
    # It holds one more while it waits for scontrol, or turns a stranger away.
    until(lambda: len(os.listdir(f"/proc/{warden}/fd")) < 10, "a warden with few descriptors")
    cluster.preempt()
    training.await_run(1)
    training.finish()
    assert job.end() == job.completion(1)
    assert {path.lstat().st_uid for path in training.directory.rglob("*")} == {user.pw_uid}
    training.assert_exact()


@needs_root
def test_the_warden_hangs_up_on_another_user_even_below_it(cluster, work):
    (work / "greet.py").write_text(GREET)
    greet = f"{sys.executable} greet.py $REPRIEVE_WARDEN"
    assert cluster.ask("srun", "--reprieve", "sh", "-c", f"{greet} 0").startswith("welcome")
    assert cluster.ask("srun", "--reprieve", "sh", "-c", f"{greet} 1") == ""


def test_a_strangers_greeting_does_not_wake_a_dormant_warden(start_cluster, tap, training):
    cluster = start_cluster(plugin=f"default=on {tap.argument}")
    job = cluster.submit(f"srun {LISTENER}")
    job.await_output("listening")
    name = variable_of(job.output.split()[1], "REPRIEVE_WARDEN")
    assert cluster.ask(sys.executable, "-c", GREET, name, os.getuid()) == ""
    training.run("--steps", 3)  # with no warden of its own, it asks all on the machine
    job.signal("TERM")
    job.await_output("got TERM")
    (cluster.work / "finish").touch()
    assert job.end() == ("COMPLETED", 0)
    assert tap.calls() == []


def test_a_run_wakes_a_dormant_warden(start_cluster, training):
    cluster = start_cluster(plugin="default=on")
    job = cluster.submit(f"srun {training.line()}", "-N2", "--partition=cancel")
    training.await_run()
    cluster.preempt()
    training.assert_completes(job)


def test_a_value_past_a_site_limit_is_clamped_with_one_line(start_cluster, training):
    cluster = start_cluster(plugin="limit.max_restarts=0 limit.every=1h")
    line = training.line("--set", "every=2steps")
    job = cluster.submit(f"srun {line}", "-N2", "-n4", "--reprieve-max-restarts=9")
    training.await_steps(6)
    assert training.checkpoints() == []
    job.signal("USR1")
    assert job.end() == ("FAILED", 0)
    assert job.output.count("max-restarts=9 is past this site's limit of 0; using 0") == 1
    assert job.output.count("every=2steps is past this site's limit of 1h; using 1h") == 1
