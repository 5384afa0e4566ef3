"""The command line, sending itself a real signal. Usage: SIGNAL HOOK STEP fit ..."""

import os
import signal
import sys

from project.cli import main
from project.engine.progress import Progress
from project.engine.stopping import Interruptions

name, hook, step, *arguments = sys.argv[1:]
original = getattr(Progress, hook)


def with_signal(self, trainer, *args):
    original(self, trainer, *args)
    if trainer.global_step == int(step) and trainer.global_rank == trainer.world_size - 1:
        os.kill(os.getpid(), signal.Signals[name])


setattr(Progress, hook, with_signal)
if name == "SIGKILL":
    Interruptions.SAVE_SECONDS = 0  # as in an epoch of many minutes
main(arguments)
