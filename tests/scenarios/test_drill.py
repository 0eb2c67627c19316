"""`reprieve drill`, with the C trainer."""

import json
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from harness import COMMAND, PATIENCE, clean_environment, reprieve

pytestmark = pytest.mark.sanitized


@pytest.fixture
def scratch(tmp_path):
    folder = tmp_path / "scratch"
    folder.mkdir()
    yield folder
    assert not list(folder.iterdir())


def drill(scratch, *words, code=0):
    done = reprieve("drill", "--scratch", scratch, *map(str, words))
    assert done.returncode == code, done.stderr + done.stdout
    assert "Sanitizer" not in done.stderr
    return done


def facts(scratch, *words, code=0):
    return json.loads(drill(scratch, "--json", *words, code=code).stdout)


def contents(folder):
    paths = [folder, *folder.rglob("*")]
    return {
        path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths
    }


def assert_all_gone(training):
    assert not [e.pid for e in training.events("started") if Path(f"/proc/{e.pid}").exists()]


def test_help_and_mistakes(scratch):
    assert "--steps=N" in reprieve("drill", "--help").stdout
    assert "give the command" in drill(scratch, code=2).stderr
    assert "--steps takes a number from 2" in drill(scratch, "--steps=1", "true", code=2).stderr
    assert "no such option: -v;" in drill(scratch, "--keep", "-vq", "true", code=2).stderr
    assert "cannot make a scratch folder" in drill(scratch / "nowhere", "true", code=1).stderr


def test_a_program_that_would_run_for_ever_is_capped_and_interrupted(training, scratch):
    found = facts(scratch, "--steps=30", "--interruptions=3", *training.command("--step-ms", 0))
    assert (found["verdict"], found["step"], found["tensors"]) == ("exact", 30, 2)
    assert found["directory"] == str(training.directory)
    resumed = [event.step for event in training.events("restored", detail="resumed")]
    assert resumed == [each["step"] for each in found["interruptions"]] != []
    assert not training.directory.exists()
    assert_all_gone(training)


def test_a_stop_resumes_where_it_saved_and_a_kill_where_the_seed_says(training, scratch):
    # The second start, whose cue comes by step 20, waits there until its ranks have agreed to stop.
    gate = training.gate()
    agreed = f"grep -qs 'and stop at' $REPRIEVE_DRILL/run{training.directory}/journal/*"
    script = f"""
        if [ $(grep -c started {training.log}) = 1 ]; then
            set -- --at=after:20=hold:{gate}
            (until {agreed}; do sleep 0.05; done; rm {gate}) &
        fi
        exec {shlex.join(training.command("--step-ms", 0))} "$@"
    """
    found = facts(scratch, "--steps=42", "--interruptions=2", "--seed=1", "sh", "-c", script)
    stop, kill = found["interruptions"]
    assert stop == {"kind": "stop", "step": training.events("restored", detail="resumed")[0].step}
    assert kill == {"kind": "kill", "step": 26}


def test_real_checkpoints_are_left_alone_whatever_the_script_does(training, scratch):
    training.run("--steps", 30, "--set", "every=10steps")
    before = contents(training.directory)
    link = training.folder / "link"
    link.symlink_to(training.directory)
    line = shlex.join(training.command("--steps", 12, "--dir", f"{link}/../link/."))
    script = f"{COMMAND} rollback {link} --step=999; {COMMAND} rollback {link}; env -i {line}"
    found = facts(scratch, "--interruptions=1", "sh", "-c", script)
    assert (found["verdict"], found["step"]) == ("exact", 12)
    assert contents(training.directory) == before


def test_ranks_under_mpirun(training, scratch):
    launcher = ["mpirun.mpich", "-n", 2]
    command = training.command("--set", "interface=lo")
    found = facts(scratch, "--steps=20", "--interruptions=2", *launcher, *command)
    assert (found["verdict"], found["tensors"]) == ("exact", 4)
    assert_all_gone(training)


def test_a_loop_that_starts_over_is_inexact(training, scratch):
    resumes = f"{COMMAND} verify {training.directory} && set -- --steps 14"
    script = f'{resumes}; exec {shlex.join(training.command("--steps", 10))} "$@"'
    output = drill(scratch, "--interruptions=1", "sh", "-c", script, code=1).stdout
    assert output.startswith("inexact: after 1 interruption, the state at step 10 differs")
    assert "reprieve.step  14, not 10\n  weights        4 of 1024 elements\n  mixed" in output


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (
            "printf 'no\\033 run'",
            "| no\ufffd run\nreprieve: the program exited with 0 and never op",
        ),
        ("exec /nowhere", "exited with 127"),
        ("{line} --at=after:3=abandon", "the program exited with 3"),
        ("{line} --at=restored=exit:0", "ended with no checkpoint"),
        ("{line} --steps 1", "needs two steps or more"),
        ("{line} --dir {folder}/run-$$", "would never resume"),
        ("{line} --bytes $(wc -c <{log})00", "after a restart, the program exited with 1"),
    ],
)
def test_a_program_that_cannot_be_drilled(training, scratch, script, cause):
    training.log.write_text("\n" * 8)
    line = shlex.join(training.command())
    script = script.format(line=line, folder=training.folder, log=training.log)
    assert cause in drill(scratch, "--steps=6", "sh", "-c", script, code=1).stderr


def test_a_program_that_never_opens_a_run_is_given_up_on(scratch):
    assert "within 50ms" in drill(scratch, "--timeout=50ms", "sleep", 999, code=1).stderr


def test_a_program_that_hangs_is_given_up_on(training, scratch):
    # The limit on opening is the same, so a busy machine may need a longer one.
    command = training.command(f"--at=after:3=hold:{training.gate()}")
    for timeout in ("1s", "30s"):
        said = drill(scratch, f"--timeout={timeout}", *command, code=1).stderr
        if "has not opened a run" not in said:
            break
    assert "the program is stuck: rank 0 " in said
    assert_all_gone(training)


def test_ctrl_c_leaves_no_process_and_no_file(training, scratch):
    script = f"setsid {shlex.join(training.command())} & wait"
    command = [COMMAND, "drill", "--steps=all", "--scratch", scratch, "sh", "-c", script]
    process = subprocess.Popen(["env", "--default-signal", *command], env=clean_environment())
    training.await_steps()
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == -signal.SIGINT
    assert_all_gone(training)
