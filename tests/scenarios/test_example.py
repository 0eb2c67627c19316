"""The example in contrib/examples/c, under mpirun."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from harness import BUILD

TRAIN = BUILD / "contrib/examples/c/train"
MPIRUN = ["mpirun.mpich", "-n", "2"]


@pytest.fixture(autouse=True)
def text_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text").write_text("".join(f"the square of {n} is {n * n}\n" for n in range(300)))


def run(*command):
    return subprocess.run(
        list(map(str, command)), capture_output=True, errors="replace", timeout=300
    )


def train(directory, steps):
    result = run(*MPIRUN, TRAIN, "text", directory, steps)
    assert result.returncode == 0, result.stderr
    return result.stdout


def line_of(word, output):
    return re.search(rf"^{word} (.+)$", output, re.MULTILINE)[1]


def train_until_terminated(directory):
    """Sends SIGTERM to one rank of an endless run, and gives the number of steps it completed."""
    announced = [
        "sh",
        "-c",
        'echo "pid $$"; exec "$@"',
        "sh",
        TRAIN,
        "text",
        directory,
        "999999999",
    ]
    with subprocess.Popen(
        ["timeout", "300", *MPIRUN, *announced], stdout=subprocess.PIPE, errors="replace"
    ) as launcher:
        output = ""
        while "step 0 " not in output or "pid " not in output:
            line = launcher.stdout.readline()
            assert line, output
            output += line
        os.kill(int(line_of("pid", output)), signal.SIGTERM)
        output += launcher.stdout.read()
    assert launcher.returncode == 75, output
    return int(line_of("stopped after", output).split()[0])


def test_the_loss_falls():
    first, *_, last = map(float, re.findall(r"^step \d+ loss (.+)$", train("run", 101), re.M))
    # Guessing scores ln 256 = 5.5, and knowing only how common each byte is scores about 3.
    assert first > 5
    assert last < 1.5


def test_a_stopped_run_resumes_to_the_same_weights():
    completed = train_until_terminated("stopped")
    resumed = train("stopped", completed + 20)
    unbroken = train("unbroken", completed + 20)
    assert completed > 0
    assert line_of("starting after", resumed) == f"{completed} steps"
    assert line_of("weights", resumed) == line_of("weights", unbroken)
    assert line_of("sample", resumed) == line_of("sample", unbroken)

    one_step_more = train("unbroken", completed + 21)
    assert line_of("weights", one_step_more) != line_of("weights", unbroken)


def test_a_run_is_not_resumed_on_another_text():
    train("run", 1)
    result = run(*MPIRUN, TRAIN, __file__, "run", 2)
    assert result.returncode != 0
    assert "was trained on another text" in result.stderr
    assert line_of("starting after", train("run", 2)) == "1 steps"


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), ("", "is empty"), ("tiny", "too short")]
)
def test_an_unusable_text_is_refused_with_the_cause(content, cause):
    text = Path("unusable")
    if content is not None:
        text.write_text(content)
    result = run(TRAIN, text, "run")
    assert result.returncode == 1
    assert cause in result.stderr
    assert not Path("run").exists()
