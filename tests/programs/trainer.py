"""trainer.c through the Python binding: the same options, events, collective and digest.

It imports neither torch nor NumPy, so it starts quickly. One action is its own: `throw` raises.
"""

import array
import getopt
import json
import os
import signal
import socket
import struct
import sys
import threading
import time

import reprieve

WORD = 2**64 - 1
EXIT_BUG, EXIT_COLLECTIVE = 3, 4
JOIN_SECONDS = 60

WITH_VALUES = ["dir=", "log=", "steps=", "until=", "set=", "at=", "step-ms=", "bytes="]
GIVEN = getopt.getopt(sys.argv[1:], "", [*WITH_VALUES, "thread", "alone"])[0]
OPTIONS = {"--steps": "inf", "--step-ms": 0, "--bytes": 8192, **dict(GIVEN)}
SETTINGS = dict(value.split("=", 1) for name, value in GIVEN if name == "--set")
SCRIPT = [value.split("=", 1) for name, value in GIVEN if name == "--at"]


def mix(value):
    value &= WORD
    value = (value ^ value >> 31) * 0x9E3779B97F4A7C15 & WORD
    return value ^ value >> 29


def digest(data, seed):
    for byte in data:
        seed = mix(seed + byte + 1)
    return seed


def disposition(number):
    """The handler as the kernel has it. Python knows only of those that it set."""
    import ctypes

    action = (ctypes.c_size_t * 32)()
    ctypes.CDLL(None).sigaction(int(number), None, action)
    return action[0]


class BrokenCollective(Exception):
    pass


class Collective:
    """collective.c."""

    def __init__(self, rank, ranks):
        group = digest(os.fsencode(OPTIONS["--dir"]), digest(os.fsencode(OPTIONS["--log"]), 0))
        address = f"\0test-collective-{group:x}"
        self.is_root = rank == 0
        own = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        if self.is_root:
            with own:
                own.settimeout(JOIN_SECONDS)
                own.bind(address)
                own.listen(ranks)
                self.peers = [own.accept()[0] for _ in range(ranks - 1)]
            return
        deadline = time.monotonic() + JOIN_SECONDS
        while own.connect_ex(address):
            if time.monotonic() > deadline:
                raise BrokenCollective
            time.sleep(0.001)
        self.peers = [own]

    def sum(self, values):
        try:
            if not self.is_root:
                self.peers[0].send(struct.pack("QQ", *values))
                return struct.unpack("QQ", self.peers[0].recv(16))
            theirs = [struct.unpack("QQ", peer.recv(16)) for peer in self.peers]
            values = [sum(column) & WORD for column in zip(values, *theirs, strict=True)]
            for peer in self.peers:
                peer.send(struct.pack("QQ", *values))
            return values
        except (OSError, struct.error):
            raise BrokenCollective from None


class Trainer:
    def __init__(self):
        self.log = os.open(OPTIONS["--log"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        self.rank = int(os.environ.get("RANK") or os.environ.get("SLURM_PROCID") or 0)
        self.ranks = 0
        self.run = self.collective = self.failure = self.own_handler = self.last_save = None
        self.weights = self.mixed = self.opener = None
        self.reopening = False
        self.exit_code = 1

    def event(self, name, detail=""):
        facts = {
            "event": name,
            "rank": self.rank,
            "ranks": self.ranks,
            "pid": os.getpid(),
            "restarts": int(os.environ.get("SLURM_RESTART_COUNT", 0)),
            "step": self.run.completed if self.run else 0,
            "detail": detail.replace('"', "'"),
        }
        os.write(self.log, json.dumps(facts).encode() + b"\n")

    def reach(self, point, step=0):
        for where, what in SCRIPT:
            where, _, rank = where.partition("@")
            if where in (point, f"{point}:{step}") and rank in ("", str(self.rank)):
                action, *argument = what.split(":", 1)
                getattr(self, "do_" + action.replace("-", "_"))(*argument)
        failure, self.failure = self.failure, None
        if failure:
            raise failure

    # Actions.

    def record(self, name, call, *arguments):
        self.failure = None
        try:
            call(*arguments)
        except reprieve.Error as error:
            self.failure = error
        self.event(name, str(self.failure or ""))

    def do_hold(self, path):
        self.event("held", path)
        while os.path.exists(path):
            time.sleep(0.005)

    def do_sleep(self, ms):
        time.sleep(int(ms) / 1000)

    def do_raise(self, name):
        signal.raise_signal(signal.Signals["SIG" + name])

    def do_await_stop(self):
        while not self.run.stop_pending:
            time.sleep(0.001)

    def do_handle(self, name):
        def handler(*_):
            committed = os.path.exists(OPTIONS["--dir"] + "/latest")
            self.event(f"handler:{name}", "committed" if committed else "no commit")

        signal.signal(signal.Signals["SIG" + name], handler)
        self.own_handler = disposition(signal.Signals["SIG" + name])

    def do_show_handler(self, name):
        known = {0: "default", self.own_handler: "own"}
        self.event("disposition", known.get(disposition(signal.Signals["SIG" + name]), "other"))

    def do_save(self, tag=None):
        self.record("save", lambda: setattr(self, "last_save", self.run.save(tag)))

    def do_phase(self, name):
        def announce():
            with self.run.phase(name):
                pass

        self.record("phase", announce)

    def do_wait(self):
        self.record("wait", self.last_save.wait)

    def do_request(self, what):
        self.record("request", getattr(self.run, f"request_{what}"))

    def do_forgive(self):
        self.failure = None

    def do_abandon(self):
        self.event("abandoned")
        sys.exit(EXIT_BUG)

    def do_throw(self):
        raise ZeroDivisionError("a bug in the trainer")

    def do_exit(self, code):
        os._exit(int(code))

    def end_child(self, child):
        os.kill(child, signal.SIGTERM)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        self.event("child", "terminated" if code == -signal.SIGTERM else "survived")

    def do_fork(self, how=""):
        reader, writer = os.pipe()
        child = os.fork()
        if not child:
            if how.startswith("/"):
                self.do_hold(how)
                os._exit(0)
            if how:
                self.record("child-step", self.run.step)
                self.record("child-close", self.run.__exit__, None, None, None)
            os.close(writer)
            time.sleep(60)
            os._exit(0)
        os.close(writer)
        if how == "use":
            os.read(reader, 1)
        os.close(reader)
        if not how.startswith("/"):
            self.end_child(child)

    def do_spawn(self):
        self.end_child(os.posix_spawnp("sleep", ["sleep", "60"], os.environ))

    def do_reopen(self):
        self.reopening = True

    # Training.

    def state_dict(self):
        if self.weights is None:  # the run asks first between its open and its restore
            self.rank, self.ranks = self.run.rank, self.run.world_size
            self.weights, self.mixed = array.array("Q", bytes(int(OPTIONS["--bytes"]))), self.rank
            self.event("opened")
            self.reach("opened")
        return {"weights": self.weights.tobytes(), "mixed": self.mixed}

    def load_state_dict(self, state):
        self.weights, self.mixed = array.array("Q", state["weights"]), state["mixed"]

    def on_stop(self):
        self.event("hook", "training thread" if threading.get_ident() == self.opener else "other")
        self.reach("hook")

    def train_step(self, step):
        """True if it is time to finish early."""
        until = self.rank == 0 and os.path.exists(OPTIONS.get("--until", ""))
        values = (mix(self.mixed + step), until)
        if self.collective:
            values = self.collective.sum(values)
        place = mix(step) % len(self.weights)
        self.mixed = self.weights[place] = mix(self.weights[place] + self.mixed + values[0])
        self.do_sleep(OPTIONS["--step-ms"])
        return values[1]

    def train(self, run):
        self.event("restored", "resumed" if run.resumed else "fresh")
        if not self.collective:
            if self.ranks > 1 and "--alone" not in OPTIONS:
                self.collective = Collective(self.rank, self.ranks)
            self.reach("restored")
        for step in run.steps(float(OPTIONS["--steps"])):
            is_last = self.train_step(step)
            self.reach("mid", step + 1)
            run.finish() if is_last else run.step()
            self.event("step")
            self.reach("after", step + 1)
            if self.reopening:
                return
        self.reach("end")

    def open_and_train(self):
        self.opener, self.weights, self.reopening = threading.get_ident(), None, False
        self.run = reprieve.Run(OPTIONS["--dir"], {"it": self}, on_stop=self.on_stop, **SETTINGS)
        with self.run:
            self.train(self.run)

    def live(self):
        self.event("started")
        self.reach("start")
        try:
            self.open_and_train()
            while self.reopening:
                self.open_and_train()
            self.event("finished", f"{digest(self.weights.tobytes(), self.mixed):016x}")
            self.exit_code = 0
        except reprieve.Stopped as stop:
            self.event("stopped")
            self.exit_code = stop.code
        except BrokenCollective:
            self.event("error", "the collective broke")
            self.exit_code = EXIT_COLLECTIVE
        except reprieve.Error as error:
            self.event("error", str(error))
            sys.stderr.write(f"trainer: {error}\n")
        self.reach("closed")


trainer = Trainer()
if "--thread" in OPTIONS:
    thread = threading.Thread(target=trainer.live)
    thread.start()
    thread.join()
else:
    trainer.live()
sys.exit(trainer.exit_code)
