"""Kill a run again and again, and see whether its checkpoints load. Usage: kills.py [KILLS]

Every other kill waits for a save to begin. Each run resumes from what the last one left.
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

FIT = "fit --config digits --net project.nets.mlp.MLP --optimizer Adam --pictures false"
FIT += " --trainer.max_epochs 100000 --trainer.limit_train_batches 3"


def main(kills):
    random.seed(0)
    loadable = during_a_save = 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "runs/digits/version_0/checkpoints")
        for kill in range(kills):
            arguments = ["fit", "--ckpt_path", folder.parent] if kill else FIT.split()
            command = [sys.executable, "-m", "project", *arguments]
            process = subprocess.Popen(command, cwd=scratch, stdout=subprocess.DEVNULL)
            draft = f".*.{process.pid}.tmp"
            wait_for(process, folder, draft)  # it is training
            wait_for(process, folder, "last.ckpt")
            time.sleep(random.uniform(0, 0.3))
            if kill % 2:
                wait_for(process, folder, draft)
                time.sleep(random.uniform(0, 0.01))
            process.kill()
            process.wait()
            during_a_save += any(folder.glob(draft))
            files = [torch.load(folder / f"{n}.ckpt", weights_only=True) for n in ("best", "last")]
            loadable += all(content["state_dict"] for content in files)
    print(f"{kills} kills, {during_a_save} of them during a save: {loadable} left both loadable")


def wait_for(process, folder, pattern):
    while not any(folder.glob(pattern)):
        assert process.poll() is None, "the run ended by itself"
        time.sleep(0.001)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
