"""Each metric, as `test` gives it, against scikit-learn's on what `predict` writes."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, checkpoint, epoch_rows, refusal, run_cli, run_process, table
from PIL import Image
from sklearn import metrics as sk
from tasks import TRUTH, lines, make_task

from project import load

OWN = {
    "class": {"class_path": "torchmetrics.classification.MulticlassHammingDistance"},
    "classes": {"class_path": "torchmetrics.classification.MultilabelHammingDistance"},
    "number": {"class_path": "torchmetrics.MeanAbsoluteError"},
}


def own_metric(kind, count):
    if kind == "number":
        return OWN[kind]
    size = (
        {"num_labels": count} if kind == "classes" else {"num_classes": count, "average": "micro"}
    )
    return OWN.get(kind, OWN["class"]) | {"init_args": size}


def expected(kind):
    if kind == "mask":
        true, said = (
            np.concatenate([np.asarray(Image.open(p)).ravel() for p in sorted(Path(x).iterdir())])
            for x in ("test_masks", "out")
        )
        each = sk.jaccard_score(true, said, average=None)
        return {
            "miou": each.mean(),
            "iou/200": each[2],
            "dice": sk.f1_score(true, said, labels=[100, 200], average="macro"),
            "own": sk.hamming_loss(true, said),
        }
    (header, *rows), answers = table("out"), [row[1:] for row in table("test.csv")[1:]]
    if kind == "number":
        true, said = np.array(answers, float), np.array([row[1:] for row in rows], float)
        mae, rmse = sk.mean_absolute_error(true, said), sk.root_mean_squared_error(true, said)
        return {"mae": mae, "rmse": rmse, "r2": sk.r2_score(true, said), "own": mae}
    names = [name for name in header[2:] if name != "expected"]
    exact = load("runs/photos/version_0").predict("test")  # rounding would make ties
    chances = np.array([list(each.probabilities.values()) for each in exact])
    true = np.array([[name in answer.split() for name in names] for (answer,) in answers])
    said = np.array([[name in row[1].split("|") for name in names] for row in rows])
    figures = {
        "acc": sk.accuracy_score(true, said),
        "f1": sk.f1_score(true, said, average="macro"),
        "f1_micro": sk.f1_score(true, said, average="micro"),
        "auroc": sk.roc_auc_score(true, chances),
        "map": sk.average_precision_score(true, chances),
    }
    if kind == "classes":
        loss = sk.log_loss(true.ravel(), chances.ravel())
        return figures | {"log_loss": loss, "own": sk.hamming_loss(true, chances > 0.5)}
    true, said = true.argmax(1), said.argmax(1)
    figures |= {"top5_acc": sk.top_k_accuracy_score(true, chances, k=5)} if kind == "class" else {}
    return figures | {
        "balanced_acc": sk.balanced_accuracy_score(true, said),
        "kappa": sk.cohen_kappa_score(true, said, weights="quadratic"),
        "log_loss": sk.log_loss(true, chances / chances.sum(1, keepdims=True)),
        "own": sk.hamming_loss(true, chances.argmax(1)),
    }


def spoil(kind):
    """Labels that cannot all be learnt, so that no metric is perfect."""
    for path in ("train.csv", "test.csv") if kind != "mask" else ():
        header, *rows = table(path)
        for n, row in enumerate(rows):
            row[1] = str(n % 7) if kind == "class" else rows[n - 1][1] if n % 3 == 0 else row[1]
        lines(path, map(",".join, [["id", "label"] if kind == "class" else header, *rows]))


@pytest.mark.parametrize("processes", [1, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["class", "classes", "number", "grade", "mask"])
def test_each_metric_equals_scikit_learns(kind, processes):
    flags = make_task("grade" if kind == "class" else kind)
    spoil(kind)
    metrics = json.dumps({"own": own_metric(kind, {"class": 7, "grade": 4}.get(kind, 3))})
    flags += " --pictures false --trainer.precision 32 --trainer.max_epochs 1 --data.batch_size 5"
    flags += "" if kind == "mask" else " --data.image_size 256"  # so that there are 5 batches
    run_cli(f"fit {flags} --model.metrics", metrics)
    run_cli("predict --input test --output out")
    line = f"test --input test --labels {TRUTH.get(kind, 'test.csv')} --trainer.accelerator cpu"
    run_cli(line) if processes == 1 else run_process(f"{line} --trainer.devices 3")
    found = json.loads(next(Path("runs").rglob("results_*.json")).read_text())
    figures = expected(kind)
    assert {name: found[f"test/{name}"] for name in figures} == pytest.approx(figures, rel=2e-4)
    assert figures["own"] > 0


@pytest.mark.parametrize(
    ("kind", "monitor", "best"),
    [
        ("number", "rmse", min),
        ("number", "own", min),
        ("number", "r2/angle", max),
        ("grade", "log_loss", min),
    ],
)
def test_the_direction_of_a_monitor_is_known(kind, monitor, best):
    flags = f"{make_task(kind)} --pictures false --monitor val/{monitor} --trainer.max_epochs 4"
    flags += " --net.frozen false --data.batch_size 8"
    run_cli(f"fit {flags} --model.metrics", json.dumps({"own": own_metric(kind, 4)}))
    values = [row[f"val/{monitor}"] for row in epoch_rows("runs/photos/version_0")]
    chosen = checkpoint("runs/photos/version_0", "best")["history"]["scores"][-1]
    assert len(set(values)) > 1
    assert chosen[f"val/{monitor}"] == best(values)


def test_a_metric_that_does_not_fit_is_named():
    make_task("grade")
    metric = json.dumps({"mine": own_metric("class", 9)})
    line = f"fit {TINY} --data.root train --data.labels train.csv --model.metrics"
    assert "The metric mine cannot take outputs" in refusal(line, metric)
