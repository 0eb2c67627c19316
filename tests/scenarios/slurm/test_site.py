"""Flags, plugstack.conf and a site's defaults."""

import re

import pytest
from cluster import LISTENER
from harness import COMMAND

PARENT = "cat /proc/$PPID/comm"
WARDEN, NONE = "reprieve-warden", "slurmstepd"


def run_to_end(cluster, script, *flags):
    job = cluster.submit(script, *flags)
    job.end()
    return job


def make_optional(cluster):
    """As sites install it. Slurm then ignores the errors that the plugin's hooks return."""
    plugstack = cluster.state / "plugstack.conf"
    plugstack.write_text(plugstack.read_text().replace("required", "optional", 1))


@pytest.mark.parametrize("optional", [False, True])
def test_a_bad_value_is_refused_at_submission(cluster, optional):
    if optional:
        make_optional(cluster)
    for command in (["sbatch", "--wrap=true"], ["srun", "true"], ["salloc", "true"]):
        result = cluster.call(command[0], "--reprieve-lead=5 parsecs", command[1])
        assert result.returncode != 0
        assert '--reprieve-lead: cannot use "5 parsecs"; give auto or a duration' in result.stderr
    result = cluster.call("sbatch", "--reprieve", "--wrap=true", env={"REPRIEVE_KEEP": "0"})
    assert result.returncode != 0
    assert 'REPRIEVE_KEEP: cannot use "0"' in result.stderr
    assert cluster.ask("squeue", "-h", "-t", "all") == ""


def test_help_lists_the_flags(cluster):
    assert "--reprieve-max-restarts=COUNT" in cluster.ask("sbatch", "--help")
    assert "--max-restarts=COUNT" in cluster.ask("reprieve", "run", "--help")


@pytest.mark.parametrize("word", ["leed=5m", "lead=soon", "default=maybe", "warden=bin/reprieve"])
def test_a_bad_plugstack_line_concerns_only_jobs_with_the_flag(start_cluster, word):
    cluster = start_cluster(plugin=f"default=on {word}")
    result = cluster.call("sbatch", "--reprieve", "--wrap=true")
    assert result.returncode != 0
    assert f"plugstack.conf: {word.split('=')[0]}: " in result.stderr
    job = run_to_end(cluster, f"srun sh -c '{PARENT}'")
    assert (job.state, job.output) == ("COMPLETED", f"{NONE}\n")
    assert "plugstack.conf" in (cluster.state / "slurmd-n1.log").read_text()
    assert not cluster.drained_nodes()


@pytest.mark.parametrize("optional", [False, True])
def test_a_line_that_goes_bad_after_submission_fails_only_that_job(cluster, optional):
    if optional:
        make_optional(cluster)
    job = cluster.submit("true", "--reprieve", "--hold")
    plugstack = cluster.state / "plugstack.conf"
    plugstack.write_text(plugstack.read_text().strip() + " leed=5m\n")
    cluster.ask("scontrol", "release", job.id)
    assert job.end() == ("FAILED", 0)
    assert "plugstack.conf: leed: no such setting" in job.output
    assert not cluster.drained_nodes()


def test_a_line_may_be_typed_or_pasted_in_any_way(start_cluster, work, training):
    warden = work / "mes outils" / "l’été – reprieve"
    warden.parent.mkdir()
    warden.symlink_to(COMMAND)
    line = f'Default="YES"\u00a0LIMIT.Max-Restarts = \'3\' lead=“90 s” warden="{warden}" \r'
    cluster = start_cluster(plugin=line)
    flag = "#SBATCH --reprieve-max-restarts=‘5’\u00a0"
    job = run_to_end(cluster, f"{flag}\nsrun {training.line('--steps', 1)}")
    assert "max-restarts=5 is past this site's limit of 3" in job.output
    assert cluster.ask("srun", "sh", "-c", PARENT) == f"{WARDEN}\n"
    assert cluster.ask("srun", "--reprieve", "sh", "-c", PARENT) == f"{WARDEN}\n"


@pytest.mark.parametrize("optional", [False, True])
def test_a_missing_warden_fails_only_jobs_with_the_flag(start_cluster, optional):
    cluster = start_cluster(plugin="default=on warden=/nowhere/reprieve")
    if optional:
        make_optional(cluster)
    flagged = run_to_end(cluster, "echo ran", "--reprieve")
    assert flagged.state == "FAILED"
    assert "cannot start the warden /nowhere/reprieve: No such file" in flagged.output
    assert "ran" not in flagged.output
    other = run_to_end(cluster, "srun echo ran")
    assert (other.state, other.output) == ("COMPLETED", "ran\n")
    assert not cluster.drained_nodes()


def test_a_warden_that_lacks_a_library_fails_only_jobs_with_the_flag(start_cluster, work):
    broken = work / "broken"
    broken.write_bytes(COMMAND.read_bytes().replace(b"libjansson.so", b"libmissing.so"))
    broken.chmod(0o755)
    cluster = start_cluster(plugin=f"default=on warden={broken}")
    other = run_to_end(cluster, "srun echo ran")
    assert (other.state, other.output) == ("COMPLETED", "ran\n")
    flagged = run_to_end(cluster, "echo ran", "--reprieve")
    assert flagged.state == "FAILED"
    assert "libmissing.so" in flagged.output
    assert not cluster.drained_nodes()


@pytest.mark.parametrize(
    ("site", "sbatch", "srun", "parents"),
    [
        ("", [], "", [NONE, NONE]),
        ("", ["--reprieve"], "", [WARDEN, WARDEN]),
        ("", ["--reprieve-lead=1m"], "", [WARDEN, WARDEN]),
        ("", ["--reprieve", "--export=NONE"], "--export=NONE", [WARDEN, WARDEN]),
        ("", ["--reprieve"], "--no-reprieve", [WARDEN, NONE]),
        ("", ["--no-reprieve"], "--reprieve", [NONE, WARDEN]),
        ("", ["--no-reprieve", "--reprieve"], "", [WARDEN, WARDEN]),
        ("", ["--reprieve", "--no-reprieve"], "", [NONE, NONE]),
        ("default=on", [], "", [WARDEN, WARDEN]),
        ("default=on", ["--no-reprieve"], "", [NONE, NONE]),
    ],
)
def test_the_last_and_nearest_flag_wins(start_cluster, site, sbatch, srun, parents):
    script = f"{PARENT}; srun {srun} /bin/sh -c '/bin/{PARENT}'"
    job = run_to_end(start_cluster(plugin=site), script, *sbatch)
    # Whether a warden's advice on the output file comes before so short a task ends is a race.
    assert [line for line in job.output.splitlines() if "will overwrite" not in line] == parents


def test_salloc_hands_the_flag_to_its_steps(cluster):
    assert cluster.ask("salloc", "--reprieve", "srun", "sh", "-c", PARENT) == f"{WARDEN}\n"


def test_under_a_site_default_an_unrelated_job_is_untouched(start_cluster, tap):
    cluster = start_cluster(plugin=f"default=on signal=USR2 {tap.argument}")
    flags = ["--time=1", "--partition=cancel", "--export=ALL,REPRIEVE_LEAD=nonsense"]
    job = cluster.submit(f"srun {LISTENER} TERM=9", *flags)
    job.await_output("listening")
    job.end_in(40)
    cluster.preempt()
    assert job.end()[1] == 0
    assert re.findall(r"^got (\w+)", job.output, re.M) == ["TERM"]
    assert "reprieve" not in job.output
    assert tap.calls() == []


def test_an_argument_of_the_script_is_not_taken_for_the_flag(cluster, work):
    (work / "script").write_text("#!/bin/sh\necho new\n")
    (work / "log").write_text("old\n")
    cluster.ask("sbatch", "--wait", "--output=log", "script", "--reprieve")
    assert (work / "log").read_text() == "new\n"


def test_the_job_gets_torchruns_timeout_and_no_sbatch_variable(cluster):
    script = 'echo "$TORCH_ELASTIC_SHUTDOWN_TIMEOUT/$SBATCH_OPEN_MODE"'
    assert run_to_end(cluster, script, "--reprieve").output == "600/\n"
    own = "--export=ALL,TORCH_ELASTIC_SHUTDOWN_TIMEOUT=5"
    assert run_to_end(cluster, script, "--reprieve", own).output == "5/\n"
