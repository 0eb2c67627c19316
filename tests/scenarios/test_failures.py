"""Ranks that die, freeze, hang or are cut off, and healthy ones that only look so. No Slurm."""

import json
import os
import signal
import subprocess

import pytest
from harness import BUILD, PATIENCE, STOPPED, status, wait_for
from network import Relay, TwoNodes, address_file, await_port, knock, own_node

HANG = ("--set", "hang=5s")  # a rank that is held up for 3 s between two heartbeats still meets it
OFTEN = ("--set", "every=20steps")
ALONE = ("--alone", "--steps", 10**9)  # the test's collective does not cross namespaces


def await_output(launch, text):
    wait_for(lambda: text in launch.output, f"{text!r} in the output")


def await_commit(training):
    wait_for(lambda: training.journal("save"), "a commit")


def await_standing(training, doing, for_ms=0):
    """Until the run's status shows a rank that has been at one step for so long."""

    def found():
        ranks = status(training).get("slowest", [])
        return any(rank["doing"] == doing and rank["at_step_ms"] >= for_ms for rank in ranks)

    wait_for(found, f"a rank that is {doing}")


def assert_resumes_exactly(training, *options, ranks):
    steps = max(event.step for event in training.events("step")) + 5
    committed = int(training.checkpoints()[-1].split("-")[1])
    training.run(*options, "--steps", steps, "--step-ms", 0, ranks=ranks)
    assert {event.step for event in training.events("restored", detail="resumed")} == {committed}
    training.assert_exact(*options, no_step_lost=False)


def assert_stops_cleanly(training, launch):
    training.await_steps(3)
    launch.signal(len(launch.ranks) - 1, signal.SIGTERM)
    assert launch.wait() == [STOPPED] * len(launch.ranks), launch.output
    assert not training.journal("failure")


@pytest.mark.sanitized
@pytest.mark.parametrize("victim", [0, 2])
@pytest.mark.parametrize("over_tcp", [False, True], ids=["one node", "tcp"])
def test_a_frozen_rank_is_named_while_the_others_sit_in_a_collective(training, victim, over_tcp):
    nodes = own_node if over_tcp else {"SLURMD_NODENAME": f"node{victim}"}
    launch = training.start(*HANG, *OFTEN, ranks=3, env=nodes)
    await_commit(training)
    wait_for(lambda: status(training).get("steps_per_second"), "two heartbeats")
    launch.signal(victim, signal.SIGSTOP)
    await_output(launch, f"rank {victim} on node{victim} has been silent for ")
    seen = int(launch.output.split("last seen at step ")[1].split(";")[0])
    assert 0 < seen <= training.events("step", rank=victim)[-1].step + 1
    launch.end()
    assert_resumes_exactly(training, ranks=3)


@pytest.mark.sanitized
@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_rank_is_named(training, victim):
    launch = training.start(*ALONE, *OFTEN, ranks=2, env=own_node)
    await_commit(training)
    wait_for(lambda: status(training).get("steps_per_second"), "two heartbeats")
    launch.signal(victim, signal.SIGKILL)
    assert launch.wait()[1 - victim] == 1
    assert f"rank {victim} on node{victim} ended without closing the run, last" in launch.output
    assert_resumes_exactly(training, "--alone", ranks=2)


@pytest.mark.sanitized
def test_a_rank_that_ends_no_more_steps_ends_the_run_when_hang_is_set(training):
    stuck = ("--at", f"mid:50@1=hold:{training.gate()}")
    launch = training.start(*HANG, *OFTEN, *stuck, ranks=3, env=own_node)
    (failure,) = wait_for(lambda: training.journal("failure"), "the failure")
    assert "rank 1 on node1 has ended no step for " in failure["message"]
    assert "furthest behind, at step 49" in failure["message"]
    assert failure["step"] == 50
    launch.end()
    assert_resumes_exactly(training, ranks=3)


def test_by_default_such_a_rank_is_only_named(training):
    gate = training.gate()
    launch = training.start("--at", f"mid:50@1=hold:{gate}", ranks=3, env=own_node)
    await_output(launch, "rank 1 on node1 has ended no step for ")
    gate.unlink()
    assert_stops_cleanly(training, launch)


@pytest.mark.parametrize(
    ("script", "doing"),
    [
        (["restored@1=hold:{}"], "stepping"),
        (["after:9=phase:eval", "after:9@0=hold:{}"], "in a phase"),
        (["after:9=save", "after:9=wait"], "stepping"),
    ],
    ids=["start-up", "phase", "slow save"],
)
def test_long_work_is_no_hang(training, script, doing):
    gate = training.gate()
    points = [word for point in script for word in ("--at", point.format(gate))]
    slow_disk = training.faults(FAULT_HOLD_WHILE=gate) if "after:9=save" in script else {}
    launch = training.start(*HANG, *points, ranks=2, env=slow_disk)
    await_standing(training, doing, for_ms=9000)
    gate.unlink()
    assert_stops_cleanly(training, launch)


def test_work_after_the_last_step_is_no_hang(training):
    gate = training.gate()
    launch = training.start(*HANG, "--steps", 9, "--at", f"end=hold:{gate}", ranks=2)
    await_standing(training, "past the loop", for_ms=9000)
    gate.unlink()
    assert launch.wait() == [0, 0]


@pytest.fixture
def nodes():
    if os.geteuid():
        pytest.skip("needs root, to make network namespaces")
    made = TwoNodes()
    yield made
    made.end()


def start_on(nodes, training, *options):
    launch = None
    for rank in (0, 1):
        where = {"env": {"SLURMD_NODENAME": f"node{rank}"}, "prefix": nodes.enter(rank)}
        launch = training.start(
            *ALONE, *OFTEN, *options, ranks=2, only=[rank], into=launch, **where
        )
    await_commit(training)
    wait_for(lambda: status(training).get("steps_per_second"), "two heartbeats")
    return launch


@pytest.mark.sanitized
@pytest.mark.parametrize("how", ["vanish", "down"])
def test_both_sides_of_a_cut_give_up_and_name_the_other(training, nodes, how):
    launch = start_on(nodes, training, *HANG)
    nodes.cut(how)
    assert launch.wait() == [1, 1]
    for rank in (0, 1):
        (error,) = training.events("error", rank=1 - rank)
        assert f"rank {rank} on node{rank} has been silent for " in error.detail
    assert_resumes_exactly(training, "--alone", ranks=2)


@pytest.mark.sanitized
@pytest.mark.parametrize("how", ["vanish", "down"])
def test_a_short_cut_loses_nothing_and_a_stop_outlasts_it(training, nodes, how):
    launch = start_on(nodes, training)
    nodes.cut(how)
    await_standing(training, "silent", for_ms=5000)
    launch.signal(1, signal.SIGTERM)
    nodes.mend()
    assert launch.wait() == [STOPPED] * 2
    assert not training.journal("failure") + training.journal("save_failed")
    assert_resumes_exactly(training, "--alone", ranks=2)


@pytest.fixture
def relayed(training):
    """Two ranks that save at every step, with the second one's link through a relay."""
    launch = training.start("--set", "every=1steps", ranks=2, only=[0], env=own_node)
    path = address_file(training)
    knock(path)
    relay = Relay(await_port(training))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"port": relay.port}))
    training.start(ranks=2, only=[1], env=own_node, into=launch)
    await_commit(training)
    yield launch, relay
    relay.end()


@pytest.mark.sanitized
@pytest.mark.parametrize("is_reset", [True, False], ids=["reset", "left silent"])
def test_what_a_broken_connection_lost_is_sent_again_once(training, relayed, is_reset):
    launch, relay = relayed
    for _ in range(3):
        relay.lose()
        wait_for(lambda: relay.lost_bytes, "a message to lose")
        if is_reset:
            relay.reset()
        training.await_steps(20)  # more than the saves that may be open
    assert relay.connections >= 4
    assert_stops_cleanly(training, launch)
    saved = [entry["step"] for entry in training.journal("save")]
    assert saved == list(range(1, saved[-1] + 1))


def test_more_ranks_than_the_usual_limit_on_open_files_join_and_agree(tmp_path):
    command = [BUILD / "contrib/bench/bench-scale", tmp_path, "1500", "1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    too_slow = 3  # speed is not judged here
    assert done.returncode in (0, too_slow), done.stderr
    assert "1500 ranks, notice until all have the step" in done.stdout
