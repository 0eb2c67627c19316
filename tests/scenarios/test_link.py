"""The link between ranks, and strangers on it. All traffic is on loopback."""

import contextlib
import json
import os
import signal
import socket
import stat
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from harness import PATIENCE, STOPPED, wait_for
from network import address_file, await_port, knock, own_node

pytestmark = pytest.mark.sanitized


def network_sockets(pid):
    links = set()
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # closed since it was listed
            links.add(os.readlink(path))
    rows = [
        line.split()
        for table in Path("/proc/net").glob("tcp*")
        for line in table.read_text().splitlines()[1:]
    ]
    return [row for row in rows if f"socket:[{row[9]}]" in links]


def assert_dropped(connection):
    with connection, contextlib.suppress(ConnectionResetError):
        while connection.recv(4096):
            pass


def dial(port):
    return socket.create_connection(("127.0.0.1", port), timeout=PATIENCE)


@pytest.fixture
def waiting(training):
    """Two ranks of three, on different nodes, with the coordinator listening for the third."""
    launch = training.start(ranks=3, only=[0, 1], env=own_node)
    return launch, await_port(training)


def complete(training, launch):
    training.start(ranks=3, only=[2], env=own_node, into=launch)
    training.await_steps(3)
    launch.signal(2, signal.SIGTERM)
    assert launch.wait() == [STOPPED] * 3


def test_a_run_on_one_node_does_not_touch_the_network(training):
    launch = training.start(ranks=3, only=[0, 1])
    path = address_file(training)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert not network_sockets(launch.ranks[0].pid)
    training.start(ranks=3, only=[2], into=launch)
    training.await_steps()
    assert not network_sockets(launch.ranks[0].pid)


def test_a_latecomer_that_claims_a_rank_does_not_disturb_the_run(training, waiting):
    launch, _ = waiting
    training.start(ranks=3, only=[2], env=own_node, into=launch)
    training.await_steps()
    training.run("--set", "hang=1s", ranks=3, only=[2], env=own_node, expect=1)
    training.await_steps(3)
    launch.signal(2, signal.SIGTERM)
    assert launch.wait() == [STOPPED] * 3


@pytest.mark.parametrize(
    "sent",
    [b"GET / HTTP/1.1\r\n" * 100, bytes(32) + b"\xff\xff", bytes(32) + b"\x70\x00" + bytes(0x70)],
    ids=["garbage", "huge length", "forged frame"],
)
def test_a_stranger_is_dropped(training, waiting, sent):
    launch, port = waiting
    stranger = dial(port)
    stranger.sendall(sent)
    assert_dropped(stranger)
    complete(training, launch)


def test_a_crowd_of_silent_strangers_keeps_no_rank_out(training, waiting):
    launch, port = waiting
    crowd = [dial(port) for _ in range(200)]
    assert_dropped(crowd.pop(0))
    complete(training, launch)
    for stranger in crowd:
        assert_dropped(stranger)


def test_a_rank_with_the_wrong_key_is_not_let_in(training, waiting):
    launch, _ = waiting
    training.await_events("started", 2)
    path = address_file(training)
    genuine = path.read_text()
    path.write_text(json.dumps(json.loads(genuine) | {"key": "00" * 32}))
    training.run("--set", "hang=1s", ranks=3, only=[2], env=own_node, expect=1)
    assert "could not reach rank 0" in training.events("error")[0].detail
    path.write_text(genuine)
    complete(training, launch)


def overhear_join(relay, nonce):
    """Nothing if the rank tired of waiting for the nonce. It then dials again."""
    with relay.accept()[0] as rank, contextlib.suppress(ConnectionError):
        rank.sendall(nonce)
        head = rank.recv(34, socket.MSG_WAITALL)
        return len(head) == 34 and head + rank.recv(head[32], socket.MSG_WAITALL)


def test_a_recorded_join_cannot_be_replayed(training):
    launch = training.start(ranks=3, only=[0], env=own_node)
    path = address_file(training)
    knock(path)
    port = await_port(training)
    genuine = path.read_text()

    # Rank 2 is sent to a relay that gives it a real nonce, and keeps its JOIN from the coordinator.
    with socket.create_server(("127.0.0.1", 0)) as relay, dial(port) as upstream:
        path.write_text(json.dumps(json.loads(genuine) | {"port": relay.getsockname()[1]}))
        victim = training.start(ranks=3, only=[2], env=own_node)
        nonce = upstream.recv(32, socket.MSG_WAITALL)
        relay.settimeout(PATIENCE)
        recorded = wait_for(lambda: overhear_join(relay, nonce), "the JOIN")
        victim.end()
    assert len(recorded) > 100

    replay = dial(port)
    replay.sendall(recorded)
    assert_dropped(replay)
    path.write_text(genuine)
    training.start(ranks=3, only=[1], env=own_node, into=launch)
    complete(training, launch)


def test_an_interface_that_does_not_exist_is_named(training):
    launch = training.start(
        ranks=2, env=lambda rank: own_node(rank) | {"REPRIEVE_INTERFACE": "nosuch0"}
    )
    assert launch.ranks[0].wait(PATIENCE) == 1
    assert "interface=nosuch0" in training.events("error", rank=0)[0].detail


def test_a_run_asks_no_warden_that_is_not_above_it(training):
    """One that is suspended would never answer, and the run would wait."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as stranger:
        stranger.bind(f"\0reprieve-warden-{os.getpid()}-stranger")
        # A socket counts as that of the process that made it listen.
        listen = f"import socket; socket.socket(fileno={stranger.fileno()}).listen(4096)"
        subprocess.run([sys.executable, "-c", listen], pass_fds=[stranger.fileno()], check=True)
        trainer = training.run("--steps", 1).ranks[0].pid
        stranger.settimeout(PATIENCE)

        def heard_from_trainer():
            with stranger.accept()[0] as caller:
                peer = caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                return struct.unpack("3i", peer)[0] == trainer and [caller.recv(4096)]

        assert wait_for(heard_from_trainer, "the trainer's call") == [b""]
