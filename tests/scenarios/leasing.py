"""Drives tests/programs/lessee.c and its twin, and the tables that they use."""

import contextlib
import itertools
import json
import os
import select
import shlex
import signal
import socket
import subprocess
from pathlib import Path

from harness import BUILD, PATIENCE, ROOT, TRAINERS, clean_environment, wait_for

LESSEES = {
    "c": [BUILD / "tests/programs/lessee"],
    "python": [*TRAINERS["python"][:-1], ROOT / "tests/programs/lessee.py"],
}
FOREVER = -1
LONG_MS = 10 * PATIENCE * 1000  # a lease timeout that no test outlasts
SHORT_MS = 4500  # one that a test waits out; a holder that is held up for 3 s still meets it


def state_of(pid):
    """Its letter in ps, or None once it has gone."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


def freeze(pid):
    os.kill(pid, signal.SIGSTOP)
    threads = Path(f"/proc/{pid}/task")
    wait_for(lambda: all(state_of(t.name) in ("T", None) for t in threads.iterdir()), "the freeze")


def thaw(pid):
    os.kill(pid, signal.SIGCONT)


class Redis:
    """A server on loopback and on a socket. $REDIS_SERVER may name another, such as Valkey's."""

    def __init__(self, folder, *options):
        self.folder = folder
        self.options = options
        # While this is bound, the port is given to nobody else, and the server may share it.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        self._folder_fd = os.open(folder, os.O_RDONLY)  # a socket's path must be short
        self.socket_url = f"unix:///proc/{os.getpid()}/fd/{self._folder_fd}/redis.sock"
        self.start()
        self._age()

    def _age(self):
        """Spares each test the seconds that a new handle gives a server that has just started."""
        after = dict(itertools.pairwise(self.options))
        login = (
            ["--no-auth-warning", "-a", after["--requirepass"]] if "--requirepass" in after else []
        )
        self.cli(
            *login, "hset", "reprieve:server", "era", "1", "run_id", self.info("run_id", *login)
        )

    def info(self, field, *login):
        return dict(word.partition(":")[::2] for word in self.cli(*login, "info", "server"))[field]

    def start(self):
        log = self.folder / "redis.log"
        log.write_text("")
        self.process = subprocess.Popen(
            [os.environ.get("REDIS_SERVER", "redis-server")]
            + ["--bind", "127.0.0.1", "--port", str(self.port), "--unixsocket", "redis.sock"]
            + ["--save", "", "--logfile", log, *self.options],
            cwd=self.folder,
        )
        wait_for(lambda: "Ready to accept" in log.read_text(), "redis-server")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def cli(self, *words):
        command = ["redis-cli", "-h", "127.0.0.1", "-p", str(self.port), *words]
        return subprocess.check_output(command, text=True, timeout=PATIENCE).split()

    def end(self):
        self.kill()
        self._reservation.close()
        os.close(self._folder_fd)


class Lessee:
    def __init__(self, stem, start):
        """`start` runs a script's redirections, and gives the process id."""
        pipes = [stem.with_suffix(suffix) for suffix in (".in", ".out")]
        for pipe in pipes:
            os.mkfifo(pipe)
        self._orders, self._answers = (os.open(pipe, os.O_RDWR) for pipe in pipes)
        self._log = stem.with_suffix(".log")
        self._log.touch()
        self.pid = start("<{} >{} 2>{}".format(*map(shlex.quote, map(str, [*pipes, self._log]))))
        self._pidfd = os.pidfd_open(self.pid)

    @property
    def log(self):
        return self._log.read_text()

    def begin(self, *words):
        os.write(self._orders, "\t".join(map(str, words)).encode() + b"\n")

    def has_answered(self, within=0):
        return self._answers in select.select([self._answers, self._pidfd], [], [], within)[0]

    def answer(self):
        line = b""
        while not line.endswith(b"\n"):
            assert self.has_answered(PATIENCE), self.log
            line += os.read(self._answers, 1 << 20)
        try:
            return json.loads(line)
        except ValueError:
            return line.decode().strip()

    def __call__(self, *words):
        self.begin(*words)
        return self.answer()

    def ok(self, *words):
        assert self(*words) == "ok"
        return self

    def take(self):
        token = self("acquire", FOREVER)
        assert isinstance(token, int), token
        return token

    def queue(self, observer):
        """Begins to wait, behind all who do."""
        before = observer("metrics")["waiters"]
        self.begin("acquire", FOREVER)
        wait_for(lambda: observer("metrics")["waiters"] > before, "a place in the queue")
        return self

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._pidfd, signal.SIGKILL)
        assert select.select([self._pidfd], [], [], PATIENCE)[0]

    def end(self):
        self.kill()
        for fd in (self._orders, self._answers, self._pidfd):
            os.close(fd)


class Stage:
    """One table, in a run or in Redis, and any number of processes that use it."""

    def __init__(self, folder, backend, language, redis_options=()):
        self.folder = folder
        self.language = language
        self._numbers = itertools.count()
        self._lessees = []
        self._children = []
        self.redis = Redis(folder, *redis_options) if backend == "redis" else None
        self.url = self.redis.url if self.redis else "-"
        self.host = None
        if backend == "run":
            self.open_run()

    def open_run(self):
        """From now on, processes are the children of this run's only rank."""
        self.host = None
        self.host = self.process("c").ok("run", self.folder / "run")

    @property
    def server_pid(self):
        return self.redis.process.pid if self.redis else self.host.pid

    def _start(self, text):
        script = self.folder / f"{next(self._numbers)}.sh"
        script.write_text(text)
        if self.host:
            return self.host("spawn", script)
        self._children.append(subprocess.Popen(["sh", script], env=clean_environment()))
        return self._children[-1].pid

    def command(self, *words):
        """Starts any program where a lessee would be."""
        line = shlex.join(map(str, words))
        stem = self.folder / f"process-{next(self._numbers)}"
        self._lessees.append(Lessee(stem, lambda pipes: self._start(f"exec {line} {pipes}")))
        return self._lessees[-1]

    def process(self, language=None, **environment):
        settings = [f"{name}={value}" for name, value in environment.items()]
        return self.command("env", *settings, *LESSEES[language or self.language])

    def ranks(self, count=2):
        """Of a run of their own. The last is on another node as far as it knows, so it uses TCP."""
        return [
            self.process(
                RANK=rank,
                WORLD_SIZE=count,
                SLURMD_NODENAME="ab"[rank == count - 1],
                REPRIEVE_INTERFACE="lo",
            )
            for rank in range(count)
        ]

    def client(self, limit=1, name="db", timeout_ms=LONG_MS, url=None):
        return self.process().ok("open", name, limit, url or self.url, timeout_ms)

    @property
    def logs(self):
        return "".join(lessee.log for lessee in self._lessees)

    def end(self):
        for lessee in reversed(self._lessees):
            lessee.end()
        for child in self._children:
            child.wait()
        if self.redis:
            self.redis.end()
        print(self.logs)
        assert "Sanitizer" not in self.logs
        assert "runtime error" not in self.logs


def on_all(lessees, *words):
    for lessee in lessees:
        lessee.begin(*words)
    assert [lessee.answer() for lessee in lessees] == ["ok"] * len(lessees)


def read_turns(log):
    """The most holders at once, and the tokens in the order of their grants."""
    holding, most, tokens = set(), 0, []
    for line in log.read_text().split():
        if line[0] == "+":
            tokens.append(int(line))
            holding.add(tokens[-1])
            most = max(most, len(holding))
        else:
            holding.remove(-int(line))
    assert len(set(tokens)) == len(tokens)
    return most, tokens
