import shutil
import tempfile
from pathlib import Path

import pytest
from harness import BUILD

pytest.register_assert_rewrite("cluster")

from cluster import Cluster, JobTraining, text_of  # noqa: E402


@pytest.fixture
def work():
    """The jobs' folder. Its path is short, for Slurm's sockets, and open to other users."""
    folder = Path(tempfile.mkdtemp(prefix="reprieve-", dir="/tmp"))
    folder.chmod(0o755)
    yield folder
    for output in sorted(folder.glob("*.out")):
        print(f"--- {output.name}\n{text_of(output)}")
    shutil.rmtree(folder)


@pytest.fixture
def start_cluster(work):
    clusters = []

    def start(*conf, plugin="", plugstack=None, build=BUILD):
        options = ["--plugin-args", plugin] if plugstack is None else ["--plugstack", plugstack]
        options += [word for line in conf for word in ("--conf", line)]
        clusters.append(Cluster(build, work / f"slurm{len(clusters)}", work, options))
        return clusters[-1]

    yield start
    for cluster in clusters:
        cluster.close()
        print("".join(text_of(cluster.state / "slurmctld.log").splitlines(True)[-25:]))


@pytest.fixture
def cluster(start_cluster):
    return start_cluster()


@pytest.fixture
def training(work, language):
    made = JobTraining(work / "training", language)
    yield made
    made.end()


class Tap:
    """The real scontrol, behind a script that records calls and can delay or fail a requeue."""

    def __init__(self, folder):
        self.log, self.gate, path = folder / "calls", folder / "gate", folder / "scontrol-tap"
        self.outage, self.conf = folder / "outage", folder / "tap.conf"
        path.write_text(
            f'#!/bin/bash\necho "$*" >>{self.log}\n'
            f"while [[ $1 == requeue && -e {self.gate} ]]; do /bin/sleep 0.1; done\n"
            f"[[ $1 == requeue && -e {self.outage} ]] && exit 1\n"
            f"[[ -e {self.conf} ]] && export SLURM_CONF={self.conf}\n"
            f'exec {shutil.which("scontrol")} "$@"\n'
        )
        path.chmod(0o755)
        self.argument = f"scontrol={path}"

    def lose_patience(self, cluster):
        """For the wardens only, which try again. Any other call fails a test if it times out."""
        self.conf.write_text(f"Include {cluster.state}/slurm.conf\nMessageTimeout=2\n")

    def calls(self, verb=""):
        return [line for line in text_of(self.log).splitlines() if line.startswith(verb)]


@pytest.fixture
def tap(work):
    return Tap(work)
