"""Takes every path through the extension 40 times, and prints the blocks and descriptors gained."""

import gc
import os
import sys
from contextlib import suppress

import reprieve
from reprieve import _fetch


class State:
    def state_dict(self):
        return {"data": b"x" * 99, "big": 7**99}

    def load_state_dict(self, state):
        pass


def fail(step, reasons):
    raise (OSError if step % 2 else KeyError)([step])


def late(attempt, wait):
    if not attempt:
        raise TimeoutError([attempt])
    return [attempt]


def cycle(failing, working):
    run = reprieve.Run(failing, on_save=fail, every="1steps", completed=1000)
    with suppress(KeyError), run:
        list(run.steps(1009))
    with suppress(reprieve.Stopped), reprieve.Run(working, {"it": State()}, on_stop=list) as run:
        with run.phase("eval", timeout="1h"):
            _fetch.fetch("data", late, 9, 1)
        run.request_stop()
        for _ in run.steps(1e15):
            pass
    with suppress(reprieve.MismatchError), reprieve.Run(working, {"other": State()}):
        pass
    reprieve.load(working)
    reprieve.checkpoints(working)
    with suppress(reprieve.MismatchError):
        reprieve.load(working, only="absent")


def usage_after(cycles):
    for _ in range(cycles):
        cycle(*sys.argv[1:])
    gc.collect()
    sys._clear_type_cache()
    return sys.getallocatedblocks(), len(os.listdir("/proc/self/fd"))


before = usage_after(20)
print(*(now - then for now, then in zip(usage_after(40), before, strict=True)))
