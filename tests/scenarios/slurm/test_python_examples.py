"""The Python examples, through their own sbatch scripts.

REPRIEVE_LONG_EXAMPLES=1 gives ten preemptions of distilgpt2, which is downloaded.
"""

import filecmp
import os
import re
import sys
from pathlib import Path

import pytest
from cluster import until
from harness import BUILD, ROOT, Training

EXAMPLES = ROOT / "contrib/examples/python"
IS_LONG = bool(os.environ.get("REPRIEVE_LONG_EXAMPLES"))
PREEMPTIONS = 10 if IS_LONG else 2
OPTIONS = ["--length=16", "--batch-size=2", *([] if IS_LONG else ["--model=tiny"])]
ENDLESS = 10**6

# So that no start can end before its preemption, each is told its steps only when they are known.
GATE = """
import os, sys, time
from pathlib import Path

steps = Path(sys.argv[3], "steps-" + os.environ.get("SLURM_RESTART_COUNT", "0"))
while not steps.exists():
    time.sleep(0.1)
os.execv(sys.executable, [sys.executable, *sys.argv[1:], "--steps=" + steps.read_text()])
"""


def spare_port(cluster, index):
    """From the top of the cluster's own block of 64, which the kernel hands to no one else."""
    conf = (cluster.state / "slurm.conf").read_text()
    return int(re.search(r"^SlurmctldPort=(\d+)", conf, re.M)[1]) + 63 - index


class Example(Training):
    def __init__(self, cluster, name, launcher, program):
        super().__init__(cluster.work / name)
        self.directory = self.folder / "checkpoints"
        self.weights = self.folder / "final/model.safetensors"
        (cluster.work / "gate.py").write_text(GATE)
        text = cluster.work / "text.txt"
        text.write_text("".join(f"{n} times {n} is {n * n}.\n" for n in range(30)))
        environment = {
            "PATH": f"{Path(sys.executable).parent}:{cluster.env['PATH']}",
            "PYTHONPATH": f"{ROOT}/runtime/python:{BUILD}/runtime/python",
            # Where packages come without bytecode, compiling them is most of each start.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(BUILD / "bytecode"),
            "OMP_NUM_THREADS": "1",
            "CUDA_VISIBLE_DEVICES": "",
            "GLOO_SOCKET_IFNAME": "lo",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(spare_port(cluster, ["broken", "unbroken"].index(name))),
        }
        script = (EXAMPLES / f"{launcher}.sbatch").read_text()
        arguments = f"set -- gate.py {EXAMPLES / program} {text} {self.folder} {' '.join(OPTIONS)}"
        self.job = cluster.submit(script.replace("\n\n", f"\n{arguments}\n", 1), env=environment)

    def allow(self, restarts, steps):
        draft = self.folder / "draft"
        draft.write_text(str(steps))
        draft.rename(self.folder / f"steps-{restarts}")

    def newest_step(self):
        return int(self.checkpoints()[-1].split("-")[1])


@pytest.mark.parametrize(
    ("launcher", "program"),
    [
        ("torchrun", "train_ddp.py"),
        ("srun", "train_lightning.py"),
        ("srun", "train_trainer.py"),
        *([("srun", "train_ddp.py")] if IS_LONG else []),
    ],
)
def test_preempted_example_ends_as_an_unbroken_one(start_cluster, launcher, program):
    cluster = start_cluster("PartitionName=patient PreemptMode=REQUEUE GraceTime=300")
    cluster.env["SBATCH_PARTITION"] = "patient"
    broken = Example(cluster, "broken", launcher, program)
    steps = [0]
    for restarts in range(PREEMPTIONS):
        broken.allow(restarts, ENDLESS)

        def is_training(restarts=restarts):
            assert broken.job.state != "FAILED"
            return len(broken.journal("start")) > restarts

        until(is_training, "the run's start")
        cluster.preempt()
        broken.job.await_restarts(restarts + 1)
        steps.append(broken.newest_step())
    print("stopped at", steps[1:])
    assert steps == sorted(set(steps))

    state, restarts = broken.job.completion(PREEMPTIONS)
    for start in range(PREEMPTIONS, restarts + 1):
        broken.allow(start, steps[-1] + 3)
    unbroken = Example(cluster, "unbroken", launcher, program)
    unbroken.allow(0, steps[-1] + 3)
    assert broken.job.end() == (state, restarts)
    assert unbroken.job.end() == ("COMPLETED", 0)
    starts = steps + [steps[-1] + 3] * (restarts - PREEMPTIONS)
    assert [start["step"] for start in broken.journal("start")] == starts
    assert filecmp.cmp(broken.weights, unbroken.weights, shallow=False)
