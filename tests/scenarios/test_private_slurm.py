"""contrib/private-slurm keeps to itself, and leaves nothing behind."""

import os
import select
import signal
import subprocess
from pathlib import Path

import pytest
from harness import ROOT

PRIVATE_SLURM = [ROOT / "contrib/private-slurm", "--plugstack", ""]
PATIENCE_S = 150


def run(*arguments, under=(), **options):
    command = [*under, *PRIVATE_SLURM, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, **options)


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_daemons_tasks_strays_and_state_go_with_the_cluster(ending):
    task = "echo $PPID $$ $(setsid -f sh -c 'echo $$; exec sleep 600 >&-'); exec sleep 600"
    script = 'dirname "$SLURM_CONF"; srun sh -c "$0" & read -r line'
    with subprocess.Popen(
        ["env", "--default-signal", *PRIVATE_SLURM, "--", "sh", "-c", script, task],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as cluster:
        state = Path(cluster.stdout.readline().strip())
        pids = cluster.stdout.readline().split() + [f.read_text() for f in state.glob("*.pid")]
        processes = [os.pidfd_open(int(pid)) for pid in pids]
        assert len(processes) == 7  # step daemon, task, stray, munged, controller, two nodes
        if ending:
            cluster.send_signal(ending)
        else:
            cluster.stdin.close()
        assert cluster.wait(PATIENCE_S) == (128 + ending if ending else 1)
    for process in processes:
        assert select.select([process], [], [], PATIENCE_S)[0]
        os.close(process)
    assert not state.exists()


def test_the_settings_of_another_slurm_are_ignored():
    inherited = {"SLURM_CONF": "/nonexistent", "SLURM_JOB_ID": "77", "SLURM_PARTITION": "other"}
    result = run("--nodes", "3", "--", "srun", "-N3", "echo", "ran", env=os.environ | inherited)
    assert result.stdout.split() == ["ran"] * 3, result.stderr


def test_it_needs_neither_root_nor_cgroups():
    as_nobody = 'unshare --map-user=65534 --map-group=65534 "$@"'
    script = f"mount -t tmpfs none /sys/fs/cgroup && exec {as_nobody}"
    bare = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    result = run("--", "sinfo", "--noheader", "--format=%D %t", under=bare)
    assert result.stdout == "2 idle\n", result.stderr


def test_a_conf_line_replaces_the_default():
    result = run("--conf", "KillWait=7", "--", "scontrol", "show", "config")
    assert "KillWait = 7 sec" in " ".join(result.stdout.split())
    assert result.stderr == ""


def test_a_bad_conf_line_is_reported():
    result = run("--conf", "NoSuchKey=1", "--", "true")
    assert result.returncode == 1
    assert "NoSuchKey" in result.stderr


def test_a_folder_with_other_files_is_left_alone(tmp_path_factory):
    state = tmp_path_factory.mktemp("s")
    (state / "slurm.conf").write_text("the site's own")
    result = run("--state", state, "--", "true")
    assert result.returncode == 1
    assert "holds other files" in result.stderr
    assert [file.read_text() for file in state.iterdir()] == ["the site's own"]
