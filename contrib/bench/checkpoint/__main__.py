"""Times Reprieve's saves and loads beside its peers' and the bare limit, taking turns in one run.

build/venv/bin/python contrib/bench/checkpoint [--folder DIR] [--rounds N] [WORKLOAD]...
"""

import argparse
import os
import statistics
import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.setdefault("REPRIEVE_BUILD", str(ROOT / "build/plain")))
sys.path += [str(ROOT / "runtime/python"), str(BUILD / "runtime/python")]
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
os.environ["PYTHONWARNINGS"] = "ignore"
warnings.simplefilter("ignore")

import contenders as c  # noqa: E402
import measures  # noqa: E402
import ranks  # noqa: E402
from workloads import WORKLOADS  # noqa: E402

TITLES = {
    "durable": "until durable, ms",
    "blocked": "loop blocked, ms",
    "lost": "training time lost, ms",
    "memory": "extra memory, MiB",
    "cold": "cold load, ms",
    "warm": "warm load, ms",
}
BAR = 36


class Streamed(c.Python):
    name, options = "Reprieve, streamed", {"memory": 0}


def plan(workload):
    """Each measure, the results of it that are shown, and who takes part."""
    ours = [c.C, c.Python]
    peers = [c.Safetensors, c.TorchSave] + ([] if workload == "most" else [c.Dcp])
    yield [measures.save, measures.load], ["durable", "cold", "warm"], [*ours, *peers, c.Bare]
    if workload in ("1GiB", "ragged"):
        background = [*ours, c.DcpAsync, c.DcpCached]
        yield [measures.save], ["blocked"], [*background, c.BareCopy]
        yield [measures.lost], ["lost"], [*background, c.HandMade]
        yield [measures.memory], ["memory"], [*background, Streamed]


def chart(title, medians):
    print(f"  {title}")
    best_peer = min(value for kind, value in medians.items() if kind.is_peer)
    limit = next((value for kind, value in medians.items() if issubclass(kind, c.Bare)), None)
    for kind, value in medians.items():
        bar = "#" * max(1, round(BAR * value / max(medians.values())))
        ratios = ""
        if kind.name.startswith("Reprieve") and "memory" not in title:
            ratios = f"{best_peer / value:.1f}x as fast as the best peer"
            ratios += f", {value / limit:.2f}x the bare time" if limit else ""
        print(f"    {kind.name:<24}{value:>9.1f}  {bar:<{BAR}}  {ratios}".rstrip(), flush=True)


def compare(workload, folder, rounds):
    title, build = WORKLOADS[workload]
    print(title)
    state = build()
    for taken, shown, kinds in plan(workload):
        results = defaultdict(lambda: defaultdict(list))
        for _ in range(rounds):
            for kind in kinds:
                contender = kind(state, folder / "saves")
                for measure in taken:
                    for name, value in measure(contender).items():
                        results[name][kind].append(value)
        for name in shown:
            chart(TITLES[name], {k: statistics.median(v) for k, v in results[name].items()})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    known = [*WORKLOADS, "ranks"]
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(known)}; by default all")
    parser.add_argument("--folder", default=".", help="on the file system to measure")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(known):
        parser.error(f"no such workload: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.folder) as scratch:
        folder = Path(scratch).resolve()
        # Each run says where it starts, which would bury the results.
        sys.stderr = os.fdopen(os.dup(2), "w")
        os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT), 2)
        print(f"medians of {arguments.rounds} rounds")
        for workload in arguments.workloads or known:
            if workload == "ranks":
                print(f"{WORKLOADS['1GiB'][0]}, the same on {ranks.RANKS} ranks")
                chart(TITLES["durable"], ranks.durable(folder, arguments.rounds))
            else:
                compare(workload, folder, arguments.rounds)


if __name__ == "__main__":
    main()
