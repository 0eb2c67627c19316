"""A program that does not link the runtime. It prints each signal that it gets.

usage: listener.py [SIGNAL=STATUS | SIGNAL=requeue]...

It ends when the file `finish` appears, or as its arguments say for a signal.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

HEARD = [signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "USR1", "USR2", "TERM", "RTMIN")]
reactions = dict(word.split("=") for word in sys.argv[1:])

for number in HEARD:
    signal.signal(number, lambda *_: None)
signal.pthread_sigmask(signal.SIG_BLOCK, HEARD)
os.write(1, f"listening {os.getpid()}\n".encode())
while not Path("finish").exists():
    if info := signal.sigtimedwait(HEARD, 0.2):
        name = signal.Signals(info.si_signo).name.removeprefix("SIG")
        os.write(1, f"got {name}\n".encode())
        if reactions.get(name) == "requeue":
            subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]], check=False)
            sys.exit(0)
        if name in reactions:
            sys.exit(int(reactions[name]))
