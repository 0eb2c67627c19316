"""A Trainer's own checkpoints, inside a run's directory.

Each save has a fresh folder, and counts only once one of the run's commits names it.
"""

import contextlib
import json
import os
import re
import shutil
from pathlib import Path
from typing import Any

from _reprieve import UsageError
from transformers import trainer_utils

from reprieve._frameworks import nothing, replaced
from reprieve._load import checkpoints
from reprieve._run import Run

_HOME = "trainer"


def first_checkpoint(
    args: Any, directory: str | os.PathLike[str], asked: str | bool | None
) -> str | None:
    """The one that train() was asked to resume from, which holds until the run has its own."""
    if not asked:
        return None
    parts = os.fspath(directory).split("%%")
    if any(re.search("%[jAa]", part) for part in parts):
        raise UsageError("resume_from_checkpoint needs a run directory with no %j, %A or %a")
    if checkpoints("%".join(parts)):
        return None
    if asked is not True:
        return os.fspath(asked)
    find_last: Any = trainer_utils.get_last_checkpoint
    return find_last(args.output_dir) if os.path.isdir(args.output_dir) else None


def redirected_output(run: Run) -> dict[str, Any]:
    """Under a drill, a stand-in that keeps Trainer from writing or rotating real checkpoints."""
    if "REPRIEVE_DRILL" not in os.environ:
        return {}
    return {"_get_output_dir": lambda trial: str(run.directory / "output")}


def step_of(checkpoint: str) -> int:
    return int(json.loads(Path(checkpoint, "trainer_state.json").read_text())["global_step"])


def write(trainer: Any, run: Run, serial: int) -> str:
    """Gives the checkpoint's path in the run's directory, once this rank's part is durable."""
    state = trainer.state
    folder = run.directory / _HOME / f"{state.global_step}-{serial}"
    with (
        replaced(trainer, _get_output_dir=lambda trial: str(folder), _push_from_checkpoint=nothing),
        replaced(trainer.args, save_only_model=False),
        replaced(state, best_model_checkpoint=state.best_model_checkpoint),
    ):
        trainer._save_checkpoint(trainer.model_wrapped, None)
    for path in (*folder.rglob("*"), folder, folder.parent, run.directory):
        owner = re.fullmatch(r"rng_state_(\d+)\.pth", path.name)
        if not owner or int(owner[1]) == run.rank:
            _sync(path)
    return f"{_HOME}/{folder.name}/checkpoint-{state.global_step}"


def _sync(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):  # another rank's temporary file
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def committed(run: Run, name: str) -> str:
    path = run.directory / name
    # Trainer would start with a fresh optimizer, and say nothing, if some of it were missing.
    if not all((path / file).is_file() for file in ("trainer_state.json", "scheduler.pt")):
        raise UsageError(
            f"step {run.completed} was saved in {path}, which is gone or incomplete; to go on from "
            "the one before, delete that step's step-* folder"
        )
    return str(path)


def prune(run: Run) -> None:
    """Follows the run's own pruning. Folders past the newest commit may yet be committed."""
    kept = set() if run.rank else {found.step or 0 for found in checkpoints(run.directory)}
    for folder in (run.directory / _HOME).glob("*-*") if kept else ():
        step = re.fullmatch(r"(\d+)-\d+", folder.name)
        if step and int(step[1]) < max(kept) and int(step[1]) not in kept:
            shutil.rmtree(folder, ignore_errors=True)
