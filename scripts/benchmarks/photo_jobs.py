"""The rows for photos, masks, tables and the audit. `peers` is a Python that has the peers."""

import os
import sys
from pathlib import Path
from unittest.mock import patch

from benchmarks import inputs
from benchmarks.timing import Timing, empty_cache, ours, row, script, timed
from torchvision.datasets import CIFAR10

FETCH = "import huggingface_hub as hub; hub.hf_hub_download"
SCRIPT = "timm and scikit-learn"
AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def cold(recipe, root, flags=""):
    """fit and then test. Neither side is timed on downloading weights."""
    for name in ("resnet18.a1_in1k", "vit_small_patch14_dinov2.lvd142m"):
        timed(
            sys.executable,
            "-c",
            f"{FETCH}('timm/{name}', 'model.safetensors')",
        )
    empty_cache()
    return ours(f"fit --config {recipe} {flags} --data.root", root) + ours("test")


def rival(peers, *arguments):
    return peers and script("rivals", *arguments, python=peers)


def photos(data, peers):
    trashnet, stress = (
        data / "trashnet",
        inputs.coffee_folders(data / "coffee", "predominant_stress"),
    )
    row("`photos` on TrashNet", cold("photos", trashnet), SCRIPT, rival(peers, "probe", trashnet))
    row("the same fit, warm cache", ours("fit --config photos --data.root", trashnet))
    row("`photos` on coffee stress", cold("photos", stress), SCRIPT, rival(peers, "probe", stress))


def avx2(data, peers):
    with patch.dict(os.environ, AVX2):
        our = cold("photos", data / "trashnet", "--trainer.precision 32")
        row(
            "`photos` on TrashNet, held to AVX2",
            our,
            SCRIPT,
            rival(peers, "probe", data / "trashnet"),
        )


def ladder(data, peers):
    """The steps of docs/competition.md. Each row is the time that its step adds."""
    stress = inputs.coffee_folders(data / "coffee", "predominant_stress")
    for name, root in (("coffee stress", stress), ("TrashNet", data / "trashnet")):
        runs = [f"runs/{recipe}-{root.name}/version_0" for recipe in ("frozen", "tuned")]
        row(f"{name}: `photos`", cold("photos", root, f"--name frozen-{root.name}"))
        row(f"{name}: `photos` with `--tta`", ours("test --tta true"))
        row(
            f"{name}: `photos_finetune`", cold("photos_finetune", root, f"--name tuned-{root.name}")
        )
        row(f"{name}: `photos_finetune` with `--tta`", ours("test --tta true"))
        row(f"{name}: both, averaged", ours("test --ckpt_path", *runs))


def severity(data, peers):
    folders = inputs.coffee_folders(data / "coffee", "severity")
    row("coffee severity: `photos_finetune`", cold("photos_finetune", folders))


def cifar10(data, peers):
    before = "--data.augment.grow [] --net.activation relu --data.val_fraction 0.05 --ema null"
    fits = []
    for flags in ("", before):
        fits.append(ours(f"fit --config cifar10 {flags} --data.root", data))
        fits[-1].output += ours("test").output
    row("`cifar10`", fits[0], "the recipe of 0.1.0", fits[1])


def fastai(data, peers):
    if peers:
        row(
            "fastai `fine_tune(3)` on TrashNet",
            script("peers", "fastai", data / "trashnet", python=peers),
        )


def targets(data, peers):
    coffee = data / "coffee"
    empty_cache()
    for name, flags, table, metric in [
        ("tags (F1)", "", "_tags", "f1"),
        ("grades (kappa), warm cache", "--data.label_column severity", "", "kappa"),
        ("numbers (R²), warm cache", "--data.label_column severity --data.target number", "", "r2"),
    ]:
        labels = ["--data.labels", coffee / f"train{table}.csv"]
        fit = ours(f"fit --config photos {flags} --data.root", coffee / "train", *labels)
        test = ours("test --input", coffee / "test", "--labels", coffee / f"answers{table}.csv")
        row(f"`photos` on coffee {name}", (fit + test).scored_by(f"test/{metric}"))


def segment(data, peers):
    our = cold("segment", data / "lesions").scored_by("test/miou")
    row(
        "`segment` on lesions (mean IoU)",
        our,
        "smp's U-Net",
        rival(peers, "unet", data / "lesions"),
    )


def ten_times(data, peers):
    """A fixed number of steps, so that these show what reading, splitting and scoring cost."""
    for times in (1, 10):
        folder = inputs.repeated_masks(data / "lesions/train", Path(f"masks-{times}"), times)
        empty_cache()
        flags = "--trainer.limit_train_batches 20 --trainer.max_epochs 1"
        row(
            f"`segment`, 20 steps, {400 * times:,} masks",
            ours(f"fit --config segment {flags} --data.root", folder),
        )
        folder = inputs.made_up_photos(f"tags-{times}", 2000 * times, 1)
        cells = (f"{n},{' '.join('abcd'[: n % 4 + 1])} t{n % 9}\n" for n in range(2000 * times))
        Path("tags.csv").write_text("id,tags\n" + "".join(cells))
        flags = "--net.backbone test_resnet --net.pretrained false --data.image_size 128"
        flags += f" --data.root {folder} --data.labels tags.csv --data.target classes"
        row(f"tags, tiny backbone, {2000 * times:,} images", ours(f"fit --config photos {flags}"))


def only_reading(timing):
    return timing and Timing(timing.figure("reading"), timing.megabytes, "")


def pixels(data, peers):
    task = data / "pixels"
    our = ours("fit --config pixels --data.root", task / "train.csv")
    our += ours(
        "predict --output out.csv --input",
        task / "test.csv",
        "--sample",
        task / "sample_submission.csv",
    )
    pairs = list(zip(*map(inputs.rows_of, ("out.csv", task / "answers.csv")), strict=True))
    our.output = f"accuracy {sum(a == b for a, b in pairs) / len(pairs)}"
    row("`pixels`, from train.csv to a submission", our)
    header, body = (task / "train.csv").read_text().split("\n", 1)
    for times in (1, 10):
        Path("big.csv").write_text(f"{header}\n{body * times}")
        our, peer = script("ours", "read_pixels", "big.csv"), rival(peers, "read_csv", "big.csv")
        row(
            f"reading {body.count(chr(10)) * times:,} rows of pixels",
            only_reading(our),
            "`pandas.read_csv`",
            only_reading(peer),
        )


def audit(data, peers):
    planted = inputs.planted(data / "trashnet", CIFAR10(data, train=False), Path("planted"))
    empty_cache()
    our, peer = ours("audit --data.root planted --output found"), rival(peers, "clean", "planted")
    row("`audit` of TrashNet, cold cache", our, "cleanvision and cleanlab", peer)
    for name in ["found/audit.csv", *["peer.csv"] * bool(peer)]:
        rows = [
            (each["finding"], {Path(each[x]).name for x in ("path", "other")})
            for each in inputs.rows_of(name)
        ]
        for kind, known in planted.items():
            flagged = [names for finding, names in rows if finding == kind]
            hits = len(known & set().union(*flagged))
            print(
                f"{name}: {len(flagged)} of {kind}, with {hits} of the {len(known)} planted",
                file=sys.stderr,
            )


def copies(data, peers):
    empty_cache()
    alone = only_reading(script("ours", "group_copies", data / "trashnet"))
    row("finding copies among TrashNet's training photos", alone)
    for count in (20_000, 200_000):
        row(
            f"finding copies among {count:,} images",
            only_reading(script("ours", "find_copies", count)),
        )


JOBS = [photos, avx2, ladder, severity, fastai, cifar10, targets, segment, pixels, ten_times]
JOBS += [audit, copies]
