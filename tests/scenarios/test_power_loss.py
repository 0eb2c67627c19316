"""The order of system calls, as strace sees it, leaves a whole checkpoint after a power cut."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from harness import COMMAND, PATIENCE, clean_environment

WRITES = ("pwrite64", "pwritev", "write", "ftruncate", "fallocate", "sendfile")
SYNCS = ("fsync", "fdatasync")
TRACED = ",".join([*WRITES, *SYNCS, "%file", "flock", "fcntl"])
LINE = re.compile(r"(\d+) +(?:<\.\.\. \w+ resumed>)?(.*?)( <unfinished \.\.\.>)?")


def trace(folder, script):
    """Gives (began, ended, name, arguments) for each call that succeeded, timed by line."""
    log = folder / "strace.txt"
    command = ["strace", "-f", "-qq", "-y", "-s40", f"-etrace={TRACED}", "-esignal=none", "-o", log]
    environment = clean_environment()
    subprocess.run([*command, "sh", "-ec", script], env=environment, timeout=PATIENCE, check=True)
    calls, begun = [], {}
    for now, line in enumerate(log.read_text().splitlines()):
        thread, text, unfinished = LINE.fullmatch(line).groups()
        began, start = begun.pop(thread, (now, ""))
        if unfinished:
            begun[thread] = (now, text)
        elif call := re.fullmatch(r"(\w+)\((.*)\) += \d.*", start + text):
            calls.append((began, now, *call.groups()))
    return calls


class Disk:
    """Keeps a change to a file, or to a folder's entries, only once a later sync has ended."""

    def __init__(self, directory):
        self.directory = directory
        self.changed, self.synced = {}, {}
        self.commits = []  # the times of their renames
        self.moved_out = {}
        self.promises = self.removals = 0

    def is_durable(self, path, since=None):
        return self.synced.get(path, -1) > (self.changed[path] if since is None else since)

    def begin(self, name, arguments):
        assert name != "flock" and "SETLK" not in arguments, "it takes no locks"
        paths = [Path(path) for path in re.findall(r'"(/[^"]*)"', arguments)]
        if name.startswith("rename") and paths[1].name.startswith("step-"):
            files = [path for path in self.changed if path.parent == paths[0]]
            assert paths[0] / "manifest.json" in files
            assert all(map(self.is_durable, [paths[0], *files])), "a commit is not yet durable"
        elif name.startswith("rename") and paths[1].name.startswith("pruned-"):
            assert self.is_durable(self.directory, self.commits[-1]), "pruned too early"
        elif name.startswith("unlink") and paths and paths[0].parent in self.moved_out:
            since = self.moved_out[paths[0].parent]
            assert self.is_durable(self.directory, since), "emptied while it could come back"
            self.removals += 1
        elif name == "write" and re.search(r'event\\":\\"wait|"set aside ', arguments):
            assert self.is_durable(self.directory, self.commits[-1]), "promised too early"
            self.promises += 1

    def end(self, began, now, name, arguments):
        paths = [Path(path) for path in re.findall(r'"(/[^"]*)"', arguments)]
        opened = Path(match[1]) if (match := re.match(r"\d+<([^>]*)>", arguments)) else None
        if name in SYNCS:
            self.synced[opened] = began
        elif name in WRITES:
            self.changed[opened] = now
        elif name.startswith("link") or "O_CREAT" in arguments and paths:
            self.changed[paths[-1].parent] = now
        elif name.startswith("rename") and paths[1].name.startswith("step-"):
            self.commits.append(now)
        elif name.startswith("rename") and paths[0].name.startswith("step-"):
            self.moved_out[paths[1]] = now

    def replay(self, calls):
        moments = [(call[stage], stage, call) for call in calls for stage in (0, 1)]
        for _, stage, call in sorted(moments):
            self.end(*call) if stage else self.begin(*call[2:])
        return self


@pytest.mark.parametrize("memory", ["1G", "0"], ids=["snapshot", "streamed"])
def test_saves_commits_and_prunes_are_synced_in_a_safe_order(training, memory):
    options = ("--steps", 3, "--bytes", 9 << 20, "--set", "keep=1", "--set", f"memory={memory}")
    rank = shlex.join(training.command(*options, "--at", "after=save", "--at", "after=wait"))
    calls = trace(training.folder, f"export WORLD_SIZE=2; RANK=1 {rank} & RANK=0 {rank}; wait $!")

    disk = Disk(training.directory).replay(calls)
    assert (len(disk.commits), disk.promises, disk.removals) == (3, 6, 6)
    assert sum(path.suffix == ".safetensors" for path in disk.changed if path) == 6
    assert training.directory.parent in disk.synced

    # The model notices when any one kind of sync is left out.
    for target in ("rank-00001.safetensors>", "manifest.json>", "save-2-0>", "/run>"):
        fewer = [call for call in calls if not (call[2] in SYNCS and call[3].endswith(target))]
        with pytest.raises(AssertionError):
            Disk(training.directory).replay(fewer)


def test_a_rollback_and_an_export_are_durable_before_they_say_so(training):
    training.run("--steps", 4, "--at", "after:2=save:best", ranks=2)
    rollback = shlex.join(map(str, [COMMAND, "rollback", training.directory, "--tag=best"]))
    calls = trace(training.folder, rollback)
    disk = Disk(training.directory).replay(calls)
    (set_aside,) = disk.moved_out.values()
    assert (len(disk.commits), disk.promises) == (1, 1)
    assert disk.is_durable(training.directory, set_aside)

    out = training.folder / "out"
    calls = trace(
        training.folder, shlex.join(map(str, [COMMAND, "export", training.directory, out]))
    )
    order = [
        "write" if name in WRITES else "sync" if name in SYNCS else "name"
        for _, _, name, arguments in calls
        if (name in (*WRITES, *SYNCS) and name != "write") or re.match("link|rename", name)
    ]
    assert order[-4:] == ["write", "sync", "name", "sync"] and order.count("name") == 1
