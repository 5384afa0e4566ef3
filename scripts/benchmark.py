"""Time this template and its peers side by side, and print the table of docs/performance.md."""

import argparse
import os
import platform
import re
import shutil
import sys
import tempfile
from pathlib import Path

import lightning
import torch
from benchmarks import photo_jobs
from benchmarks.inputs import made_up_photos
from benchmarks.timing import Timing, empty_cache, median, ours, row, script, timed

CALLER = Path.cwd()
GPU = torch.cuda.is_available()
WORKERS = [0, 2, *([4, 8, 12] if GPU else [])]


def with_accuracy(timing, test=None):
    """Adds the score of an untimed test."""
    timing.output += (test or ours("test")).output
    return timing


def against_stock(job, our, run_peer):
    """One row for the default DataLoader and, if workers help, one for the best number of them."""
    peers = {workers: run_peer(workers) for workers in (WORKERS[:1] if options.quick else WORKERS)}
    for workers in dict.fromkeys([0, min(peers, key=lambda n: peers[n].seconds)]):
        row(job, our, f"stock, {workers} workers", peers[workers])


def start_up():
    importing = median(lambda: timed(sys.executable, "-c", "import lightning"))
    for line in ("--help", "fit --help"):
        row(f"`{line}`", median(lambda line=line: ours(line)), "`import lightning`", importing)


def lenet():
    for batch, epochs in [(128, 1)] if options.quick else [(4, 1), (128, 10)]:
        flags = f"--data.batch_size {batch} --trainer.max_epochs {epochs}"
        flags += " --cuda_graph true" if GPU else ""
        fit = ours(f"fit --config cifar10_lenet {flags} --data.root", options.data)
        test = ours("test")

        def peer(stage, workers=0, batch=batch, epochs=epochs):
            return script("peers", "lenet", stage, options.data, batch, epochs, workers)

        job = f"LeNet, batch {batch}, {epochs} epoch(s)"
        fitted = with_accuracy(fit, test)
        against_stock(job, fitted, lambda n, peer=peer: with_accuracy(peer("fit", n), peer("test")))
        row(f"`test`, LeNet, batch {batch}", test, "stock, 0 workers", peer("test"))


def mnist():
    fit = median(lambda: ours("fit --config mnist --data.root", options.data))
    against_stock(
        "`mnist`, against stock's first 99%",
        with_accuracy(fit),
        lambda n: script("peers", "mnist", options.data, n),
    )


def step():
    timing = script("ours", "steps", options.data)
    inside, bare = (Timing(timing.figure(name), 0, "") for name in ("ours", "bare"))
    row("one step of the fast CNN", inside, "bare loop", bare)


def python():
    for name, batch, epochs in [("Digits", 128, 2), ("CIFAR10", 128, 1 if options.quick else 5)]:
        flags = f"--data {name} --data.batch_size {batch} --trainer.max_epochs {epochs}"
        root = ["--data.root", options.data] if name == "CIFAR10" else []
        call = script("ours", "fit", name, options.data, batch, epochs)
        command = ours(f"fit --config cifar10_lenet --name {name} {flags}", *root)
        row(f"`fit()`, LeNet on {name}", call, "our command", command)
    row(
        "`test()`, LeNet on CIFAR10",
        script("ours", "test", "runs/CIFAR10/version_0"),
        "our command",
        ours("test"),
    )


def predict():
    trashnet, run = options.data / "trashnet", "runs/resnet/version_0"
    flags = (
        "--name resnet --data.image_size 224 --trainer.max_steps 1 --trainer.limit_val_batches 0"
    )
    flags += " --net.backbone resnet18.a1_in1k --net.solve false --net.depths 0"
    ours(f"fit --config photos_finetune {flags} --data.root", trashnet)
    originals = sorted(trashnet.rglob("*.jpg"))
    for count in [500] if options.quick else [500, 5000]:
        folder = Path(f"predict-{count}")
        (folder / "all").mkdir(parents=True)
        for number in range(count):
            shutil.copy(originals[number % len(originals)], folder / f"all/{number}.jpg")
        peer = min(
            (script("peers", "image_folder", folder, n) for n in WORKERS), key=lambda t: t.seconds
        )
        row(
            f"`predict`, {count:,} photos",
            ours(f"predict --input {folder}"),
            "ImageFolder loop",
            peer,
        )
        row(
            f"`predict()`, {count:,} photos",
            script("ours", "predict", run, folder),
            "ImageFolder loop",
            peer,
        )


TINY = "--config photos --net.backbone test_resnet --net.pretrained false"


def scale():
    for count in [2000] if options.quick else [2000, 20000]:
        folder = made_up_photos(f"scale-{count}", count, 10)
        empty_cache()
        for state in ("cold cache", "warm cache", "one more photo"):
            made_up_photos(folder, state == "one more photo", 10, start=count)
            fit = ours(f"fit {TINY} --data.image_size 128 --data.root {folder}")
            row(f"tiny backbone, {count:,} images, {state}", fit)


def memory():
    small = f"{TINY} --data.image_size 32 --net.solve false --data.root"
    for classes in [1000] if options.quick else [1000, 10000]:
        folder = made_up_photos(f"classes-{classes}", 5 * classes, classes, (40, 30))
        ours(f"fit --name {folder} {small} {folder}")
        row(f"`validate`, {classes:,} classes", ours("validate"))
    for count in [2000] if options.quick else [2000, 20000]:
        folder = made_up_photos(f"unseen-{count}", count, 1, (40, 30))
        predicted = ours(f"predict --ckpt_path runs/classes-1000/version_0 --input {folder}")
        row(f"`predict`, {count:,} images of 1,000 classes", predicted)
    for folds in (2, 10):
        flags = f"--config cifar10 --trainer.max_steps 2 --pictures false --folds {folds}"
        flags += " --trainer.val_check_interval 2"
        row(f"`crossval`, {folds} folds", ours(f"crossval {flags} --data.root", options.data))


def pictures():
    fits = [
        median(lambda x=x: ours(f"fit --config digits --pictures {x}")) for x in ("true", "false")
    ]
    row("`digits`", fits[0], "without pictures", fits[1])


def speedrun():
    empty_cache()
    fit, test = ours("fit --config cifar10_speedrun --data.root", options.data), ours("test")
    whole = Timing(fit.seconds + test.seconds, fit.megabytes, test.output)
    for compiler in ("TORCHINDUCTOR", "TRITON"):  # the record starts cold too
        os.environ[f"{compiler}_CACHE_DIR"] = os.environ["XDG_CACHE_HOME"]
    peer = options.record and timed(options.record, shell=True, cwd=CALLER)
    if peer:
        peer.megabytes = 0  # that was the shell's
    row("CIFAR-10 to 94%, whole commands, cold", whole, peer and "the record", peer)
    warm = script("ours", "warm_speedrun", options.data, 10)
    warm.seconds = warm.figure("warm")
    their = peer and peer.figure("warm") and Timing(peer.figure("warm"), 0, peer.output)
    row("the same, warm, mean of 10 seeds", warm, their and "the record", their)


def describe_hardware():
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    gpu = f", {torch.cuda.get_device_name()}" if GPU else ""
    cpu = f"{found[1] if found else platform.processor()}, {os.cpu_count()} cores"
    return f"{cpu}{gpu}; torch {torch.__version__}, Lightning {lightning.__version__}"


JOBS = {
    f.__name__: f for f in (start_up, lenet, mnist, step, python, predict, scale, memory, pictures)
} | {"speedrun": speedrun}
JOBS = {f.__name__: lambda f=f: f(options.data, options.peers) for f in photo_jobs.JOBS} | JOBS
SLOW = {"mnist", "speedrun", *(f.__name__ for f in photo_jobs.JOBS)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=lambda p: Path(p).resolve(), help="has the real data sets")
parser.add_argument("--only", nargs="+", choices=JOBS, help="default: all; speedrun only on a GPU")
parser.add_argument("--quick", action="store_true", help="small sizes: a few minutes")
parser.add_argument(
    "--peers", "--fastai", metavar="PYTHON", type=os.path.abspath, help="one that has the peers"
)
parser.add_argument(
    "--record", metavar="COMMAND", help="one run of the CIFAR-10 record; may print 'warm SECONDS'"
)
options = parser.parse_args()

if __name__ == "__main__":
    skipped = SLOW if options.quick else set() if GPU else {"speedrun"}
    caches = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    os.environ.setdefault("HF_HOME", str(caches / "huggingface"))  # these outlive empty_cache
    os.environ.setdefault("MPLCONFIGDIR", str(caches / "matplotlib"))
    print(describe_hardware(), end="\n\n")
    print("| job | ours, s | score | MB | against | s | score | MB | ratio |")
    print("|---|--:|--:|--:|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        empty_cache()
        for name in options.only or [name for name in JOBS if name not in skipped]:
            JOBS[name]()
