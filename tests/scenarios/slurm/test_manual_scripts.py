"""The manual's batch scripts, under its line for plugstack.conf."""

import re
import sys
from pathlib import Path

import pytest
from harness import ROOT
from leasing import Redis
from manual import command_lines, examples

PROGRAM = f"""#!{sys.executable}
import os
print("under", open(f"/proc/{{os.getppid()}}/comm").read())
"""


@pytest.fixture
def redis(tmp_path):
    server = Redis(tmp_path)
    yield server
    server.end()


def test_the_batch_scripts(start_cluster, work, redis):
    page = (ROOT / "docs/administrators.md").read_text()
    arguments = re.search(r"^    optional \S+ (.*)", page, re.M)[1]
    # The site's default would hide a script that does not ask for a warden.
    cluster = start_cluster(plugin=f"{arguments} default=off")
    for name in ("train", "train.py", "legacy.py", "solve"):
        (work / name).write_text(PROGRAM)
        (work / name).chmod(0o755)
    variables = {
        "PATH": f"{Path(sys.executable).parent}:{cluster.env['PATH']}",
        "REDIS_URL": redis.url,
    }
    jobs = {}
    for example in examples("bash"):
        flags = ["--array=0", "--output=slurm-%A.out"] if "--array" in example.code else []
        jobs[example] = cluster.submit(example.code, *flags, env=variables)
    for example, job in jobs.items():
        assert job.end() == ("COMPLETED", 0), example
        parent = "reprieve" if "reprieve lease" in example.code else "reprieve-warden"
        assert f"under {parent}\n" in job.output, example


def test_the_doctors_line(cluster):
    (line,) = [line for line in command_lines() if "doctor" in line]
    assert "preemption in nograce: " in cluster.call("sh", "-c", line).stdout
