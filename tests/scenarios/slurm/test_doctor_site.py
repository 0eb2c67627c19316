"""`reprieve doctor` at sites that are set up well and badly."""

import json
import os
import pwd
import shutil

import pytest
from harness import BUILD, COMMAND

PLUGIN = BUILD / "spank/spank_reprieve.so"
GOOD_LINE = f"optional {PLUGIN} warden={COMMAND}"


def faulty(cluster, *words):
    done = cluster.call("reprieve", "doctor", "--json", "--size=1M", *words)
    found = json.loads(done.stdout)
    text = "\n".join("{verdict} {subject}: {text} -> {remedy}".format(**each) for each in found)
    assert done.returncode == 1, text
    return text


def remember_stop(cluster, seconds):
    """A run directory whose last stop took that long, so that no verdict rests on a timing."""
    private = cluster.work / "run/.reprieve"
    private.mkdir(parents=True, exist_ok=True)
    (private / "history.json").write_text(json.dumps({"stop_ms": 1000 * seconds}))


def examine_run(cluster, *words):
    done = cluster.call("reprieve", "doctor", "run", *words)
    assert done.returncode == ("\nfault " in done.stdout), done.stdout
    return " ".join(done.stdout.split())


def test_each_event_gets_its_verdict(cluster, training):
    training.run("--steps", 1, "--dir", cluster.work / "run")
    remember_stop(cluster, 1)
    found = examine_run(cluster)
    for finding in (
        f"ok plugin: it loads, from {cluster.state}/plugstack.conf:1",
        "ok time limit: a save has 57s, and recent ones took 1s; then the job is requeued",
        "ok preemption in main: a save has 15s,",
        "ok preemption in nograce: a save has 10s,",
        "ok preemption in cancel: a save has 15s,",
        "warning preemption in cancel-nograce: a save has 10s,",
        "ok preemption in urgent: does not happen",
        "note dead node: the job is requeued, and",
        "note hung rank: a silent one counts as dead; one that lives and ends no step is only",
    ):
        assert finding in found

    remember_stop(cluster, 12)
    found = examine_run(cluster)
    assert "warning preemption in main: a save has 15s, and recent ones took 12s" in found
    assert "fault preemption in nograce: a save has 10s, and recent ones took 12s" in found
    assert "set its GraceTime=40" in found
    assert "nograce" not in examine_run(cluster, "--partition=main")
    assert examine_run(cluster, "-p", "main,urgent").count("preemption in") == 2
    assert "no partition mian" in examine_run(cluster, "--partition=mian")
    assert "fault time limit" in examine_run(cluster, "--size=900T")
    # The lead grows with the time that a save needs, so it is no longer the first 5 minutes.
    assert "time limit: a save has 4m55s" not in examine_run(cluster, "--size=10T")
    assert cluster.ask("squeue", "-h", "-t", "all") == ""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_a_partition_that_the_user_cannot_see_still_preempts(cluster, work):
    owners = ("PartitionName=owners", "Nodes=ALL", "PriorityTier=3", "AllowGroups=root")
    cluster.ask("scontrol", "create", *owners)
    cluster.ask("scontrol", "update", "PartitionName=urgent", "PreemptMode=CANCEL")
    user = pwd.getpwnam("daemon")
    command = shutil.copy(COMMAND, work)
    as_user = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
    found = cluster.call(command, "doctor", "--size=1M", **as_user)
    assert "preemption in urgent: a save has 10s" in found.stdout
    assert "owners" not in found.stdout


def test_a_site_that_loses_work(start_cluster):
    # In no state to be called, but listed.
    other_host = "NodeName=far NodeHostname=far NodeAddr=127.0.0.1 Port=1 State=CLOUD"
    settings = ("JobRequeue=0", "KillWait=0", "PrivateData=cloud", other_host)
    cluster = start_cluster(*settings, plugin="every=off hang=off limit.requeue_on=preempt")
    found = faulty(cluster)
    for finding in (
        "warning Slurm: JobRequeue=0",
        "put the run directory on a file system that all nodes share",
        "fault preemption in nograce: a save has 0ms",
        "then requeue-on or max-restarts lets the job end",
        "fault dead node: every=off",
        "warning hung rank: hang=off",
    ):
        assert finding in found
    saving = cluster.call("reprieve", "doctor", "--size=1M", env={"REPRIEVE_EVERY": "auto"})
    assert "dead node: the job is requeued, but only with --requeue" in saving.stdout

    cluster.freeze_controller()
    found = faulty(cluster, "--timeout=200ms")
    cluster.thaw_controller()
    assert "fault Slurm: cannot read its settings: scontrol gave no answer within 200ms" in found


def test_what_can_be_wrong_with_the_plugin(cluster):
    included = cluster.state / "plugstack.conf.d"
    included.mkdir()
    (cluster.state / "plugstack.conf").write_text("# plugins\ninclude plugstack.conf.d/*.conf\n")
    (included / "50-pyxis.conf").write_text("optional /nowhere/spank_pyxis.so\n")

    def plugin(line, name="00-reprieve.conf"):
        (included / name).write_text(line + "\n")
        done = cluster.call("reprieve", "doctor", "--json", "--size=1M")
        (included / name).unlink()
        (found,) = [each for each in json.loads(done.stdout) if each["subject"] == "plugin"]
        return "{verdict}: {text}".format(**found)

    assert plugin(f'{GOOD_LINE} default="on" # note').startswith(f"ok: it loads, from {included}")
    assert plugin(f"{GOOD_LINE} default = yes lead=“5 min”\r").startswith("ok: ")
    for unreadable in (f"\ufeff{GOOD_LINE}", f"optional {PLUGIN}\r"):
        assert "a DOS line end, a byte-order mark" in plugin(unreadable)
    assert plugin(GOOD_LINE, "reprieve.conf").startswith("fault: it comes after spank_pyxis.so")
    assert "does not list it, so --reprieve is refused" in plugin(f"#{GOOD_LINE}")
    assert "Slurm does not load it" in plugin("optional /nowhere/spank_reprieve.so")
    assert plugin("required /nowhere/spank_reprieve.so").startswith("fault: sbatch does not start")
    assert plugin(f"{GOOD_LINE} warden=/nowhere").startswith("fault: its warden does not run")
    for word in ("leed=5m", "lead=soon", "default=maybe", "warden=bin/reprieve"):
        assert f"00-reprieve.conf:1: {word.split('=')[0]}: " in plugin(f"{GOOD_LINE} {word}")
