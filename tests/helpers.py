import contextlib
import csv
import io
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageColor
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from project.cli import main

ROOT = Path(__file__).parent.parent
PACKAGE = "project"
SMALL = "--config digits --pictures false --net.widths [8,8] --data.batch_size 32"
QUICK = f"{SMALL} --trainer.limit_train_batches 6 --trainer.max_epochs 2"
TINY_NET = "--net.backbone test_resnet --net.pretrained false --data.image_size 32"
TINY = f"--config photos --pictures false {TINY_NET}"


def words(line, *more):
    return [*shlex.split(line), *map(str, more)]


def run_cli(line, *more):
    """Run the real command line in this process, and return what it printed."""
    with contextlib.redirect_stdout(io.StringIO()) as out:
        main(words(line, *more))
    return out.getvalue()


def refusal(line, *more):
    """The message of a command that must fail cleanly."""
    with contextlib.redirect_stderr(io.StringIO()) as err, pytest.raises(SystemExit) as stop:
        run_cli(line, *more)
    assert stop.value.code not in (0, None)
    return err.getvalue()


def run_process(line, *more, start=("-m", PACKAGE), check=True, **options):
    command = [sys.executable, *map(str, start), *words(line, *more)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1800, **options)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def checkpoint(run, name="last"):
    return torch.load(Path(run, "checkpoints", f"{name}.ckpt"), weights_only=True)


def same_weights(one, other):
    first, second = (checkpoint(run)["state_dict"] for run in (one, other))
    return all(torch.equal(first[name], second[name]) for name in first)


def results(run):
    return json.loads(Path(run, "results.json").read_text("utf-8"))


def table(path, delimiter=","):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter=delimiter))


def epoch_rows(run):
    header, *rows = table(Path(run, "metrics.csv"))
    return [
        {n: float(v) for n, v in zip(header, row, strict=True) if v and n != "elapsed"}
        for row in rows
    ]


def events(run):
    """Files are read in the order of their names, which cannot tell apart two in one second."""
    with tempfile.TemporaryDirectory() as ordered:
        files = sorted(Path(run).glob("events.*"), key=lambda path: path.stat().st_mtime_ns)
        for number, path in enumerate(files):
            shutil.copy(path, f"{ordered}/events.out.tfevents.{number:03}")
        return EventAccumulator(ordered, size_guidance={"scalars": 0}).Reload()


def curve(run, tag):
    return [(point.step, point.value) for point in events(run).Scalars(tag)]


def make_image(path, colour="grey", size=(40, 30)):
    """One colour with noise of its own, so that no two files are alike."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(zlib.crc32(bytes(path))).normal(0, 12, (size[1], size[0], 3))
    pixels = (np.array(ImageColor.getrgb(colour)) + noise).clip(0, 255)
    Image.fromarray(pixels.astype(np.uint8)).save(path)
    return path


def make_classes(root, counts):
    for name, count in counts.items():
        colour = name if name in ImageColor.colormap else "grey"
        for number in range(count):
            make_image(Path(root, name, f"{number}.png"), colour)
    return Path(root)
