"""`reprieve doctor` with no Slurm. slurm/test_doctor_site.py has the rest."""

import json
import subprocess

import pytest
from harness import BUILD, COMMAND, PATIENCE, clean_environment, reprieve

pytestmark = pytest.mark.sanitized
DOUBLES = BUILD / "tests/doubles"


def doctor(*words, prefix=(), **variables):
    """Gives the findings as lines. Slurm's commands are out of reach."""
    done = subprocess.run(
        [*prefix, "/usr/bin/env", "PATH=/nowhere", COMMAND, "doctor", "--json", *words],
        env=clean_environment(**variables),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    assert done.stderr == ""
    found = json.loads(done.stdout)
    assert done.returncode == any(each["verdict"] == "fault" for each in found)
    return "\n".join("{verdict} {subject}: {text} -> {remedy}".format(**each) for each in found)


def mounted(folder, options):
    script = f'mount -t tmpfs -o {options} none {folder} && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]


def test_help_and_mistakes():
    assert "--size=SIZE" in reprieve("doctor", "--help").stdout
    for mistake in (["--size=80"], ["--timeout=soon"], ["--fast"], ["one", "two"]):
        done = reprieve("doctor", *mistake)
        assert done.returncode == 2
        assert mistake[-1].split("=")[-1] in done.stderr


def test_it_takes_the_newest_checkpoints_size_and_leaves_nothing(training):
    training.run("--steps", 1, "--bytes", 3 << 20)
    before = sorted(training.directory.rglob("*"))
    found = doctor(training.directory)
    # The second on a machine that has a slurm.conf.
    assert found.startswith(("warning Slurm: none answers", "fault Slurm: cannot read its"))
    assert "for checkpoints of 3.0 MiB" in found
    assert "one process saved 3.0 MiB at " in found
    assert sorted(training.directory.rglob("*")) == before


def test_a_directory_that_is_yet_to_be_made_is_not_made(tmp_path):
    found = doctor("--size=1M", tmp_path / "runs/one", SLURM_CONF=tmp_path / "missing.conf")
    assert f"directory: {tmp_path} is on " in found
    assert f"fault Slurm: cannot read {tmp_path}/missing.conf" in found
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "size", "finding"),
    [
        ("size=8m", "1M", "fault directory: {} is on tmpfs in this node's memory"),
        ("size=8m", "3M", "warning directory: 8.0 MiB free, quotas aside, for checkpoints of 3.0"),
        ("size=8m", "9M", "9.0 MiB: the next save will fail -> make room for 5 of them"),
        ("size=64k", "0", "No space left on device"),
        ("ro", "1M", "fault directory: cannot write in {}: Read-only"),
    ],
)
def test_a_file_system_that_will_not_do(tmp_path, options, size, finding):
    found = doctor(f"--size={size}", tmp_path, prefix=mounted(tmp_path, options))
    assert finding.format(tmp_path) in found


def test_a_path_that_a_run_would_refuse_is_a_fault():
    assert "fault directory: " in doctor("--size=1M", "~/checkpoints")
    assert reprieve("doctor", "").returncode == 2
    assert "no such option: -x;" in reprieve("doctor", "-xy").stderr


def test_keeping_all_is_told_when_it_fills_the_disk(tmp_path):
    found = doctor("--size=1M", tmp_path, prefix=mounted(tmp_path, "size=8m"), REPRIEVE_KEEP="all")
    assert "warning directory: keep=all, so it is full after 8 more saves" in found


def test_a_bad_variable(tmp_path):
    assert "fault settings: REPRIEVE_KEEP" in doctor("--size=1M", tmp_path, REPRIEVE_KEEP="some")


def test_the_driver_is_started_if_this_build_can_use_it(tmp_path):
    if DOUBLES.joinpath("libcuda.so.1").exists():
        found = doctor("--size=1M", tmp_path, LD_LIBRARY_PATH=DOUBLES)
        assert "ok GPU: the driver starts, and is for CUDA 1" in found
    # A library by that name which is no driver.
    (tmp_path / "libcuda.so.1").symlink_to(BUILD / "runtime/run/libreprieve.so")
    found = doctor("--size=1M", tmp_path, LD_LIBRARY_PATH=tmp_path)
    assert "warning GPU: Reprieve cannot use a GPU here: " in found
