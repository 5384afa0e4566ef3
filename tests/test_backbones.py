import shutil
import signal
from pathlib import Path

import pytest
import timm
import torch
from helpers import (
    TINY,
    TINY_NET,
    checkpoint,
    epoch_rows,
    make_classes,
    make_image,
    refusal,
    results,
    run_cli,
    same_weights,
)
from test_resume import stop_at

from project.engine.ranking import Ranking
from project.engine.saved import SafeFiles
from project.nets.backbone import Backbone

RUN = "runs/photos/version_0"


@pytest.fixture(autouse=True)
def pics():
    make_classes("pics", {"red": 10, "blue": 10})


@pytest.fixture
def local_weights():
    torch.save(timm.create_model("test_resnet").state_dict(), "weights.pth")
    return torch.load("weights.pth")


@pytest.mark.parametrize("flags", ["", "--data.augment.zoom 0.2"])
def test_frozen_means_frozen(local_weights, flags):
    run_cli(f"fit {TINY} --data.root pics --net.weights weights.pth {flags}")
    saved = checkpoint(RUN)["state_dict"]
    body = {name: value for name, value in local_weights.items() if not name.startswith("fc.")}
    assert all(torch.equal(saved[f"net.body.{name}"], value) for name, value in body.items())
    assert results(RUN)["val/acc"] == 1
    Path("weights.pth").unlink()
    assert "val/acc" in run_cli("validate")


def test_each_image_goes_through_the_backbone_once(monkeypatch):
    counts, features = [], Backbone.features

    def spy(self, images):
        counts.append(len(images) if images.any() else 0)  # no dry runs
        return features(self, images)

    monkeypatch.setattr(Backbone, "features", spy)
    run_cli(f"fit {TINY} --data.root pics")
    assert sum(counts) == 20
    run_cli(f"crossval {TINY} --data.root pics --folds 2 --trainer.max_epochs 2")
    assert sum(counts) == 20
    make_image("pics/red/new.png", "red")
    run_cli(f"fit {TINY} --data.root pics")
    assert sum(counts) == 21
    run_cli(f"fit {TINY} --data.root pics --seed_everything 1")  # other weights
    assert sum(counts) == 42


def test_a_frozen_backbone_is_not_rewritten_after_every_epoch(monkeypatch):
    written, write = [], SafeFiles._write
    monkeypatch.setattr(
        SafeFiles, "_write", lambda *args: (written.append(args[2].name), write(*args))
    )
    monkeypatch.setattr(Ranking, "merit", lambda self, row: row.get("epoch") == 2)
    run_cli(f"fit {TINY} --data.root pics --trainer.max_epochs 9")
    assert written == ["best.ckpt", "last.ckpt"]
    best, last = checkpoint(RUN, "best"), checkpoint(RUN)
    assert len(best["history"]["rows"]) == results(RUN)["epoch"] < len(last["history"]["rows"]) == 9
    assert not torch.equal(*(each["state_dict"]["net.head.weight"] for each in (best, last)))


def test_a_frozen_run_resumes_after_the_project_moved(monkeypatch, tmp_path):
    fit = f"fit {TINY} --data.root pics --data.batch_size 4 --trainer.max_epochs 4"
    run_cli(fit)
    stop_at(monkeypatch, fit, 10)
    shutil.move(Path.cwd(), tmp_path / "elsewhere")
    monkeypatch.chdir(tmp_path / "elsewhere")
    run_cli("fit --ckpt_path runs/photos/version_1")
    assert same_weights(RUN, "runs/photos/version_1")


def test_fine_tuning_warms_up_the_head_first(local_weights):
    flags = "--net.weights weights.pth --net.warm_up 0.5 --trainer.max_epochs 4 --save every"
    flags += " --net.fixed 0"
    run_cli(f"fit --config photos_finetune --pictures false {TINY_NET} --data.root pics {flags}")
    run = "runs/photos_finetune/version_0"
    first, second, last = (checkpoint(run, f"epoch_{n}")["state_dict"] for n in (1, 2, 4))
    assert torch.equal(second["net.body.conv1.0.weight"], local_weights["conv1.0.weight"])
    assert not torch.equal(second["net.head.weight"], first["net.head.weight"])
    assert not torch.equal(last["net.body.conv1.0.weight"], local_weights["conv1.0.weight"])


@pytest.mark.parametrize("count", [1, 5])
def test_any_number_of_images_trains(count):
    make_classes("few", {"red": count, "blue": 4})
    flags = "--data.batch_size 4 --data.val_fraction 0 --trainer.max_epochs 1 --model Classify"
    run_cli(f"fit {TINY} --data.root few {flags}")  # BatchNorm on 1 x 1 maps needs two images
    assert checkpoint(RUN)["global_step"] == (count + 7) // 4
    assert len(epoch_rows(RUN)) == 1


@pytest.mark.parametrize(("name", "mean"), [("test_vit", 0.5), ("vit_small_patch14_dinov2", 0.485)])
def test_a_transformer_at_any_size_with_its_own_normalisation(name, mean):
    net = Backbone(3, 50, name, pretrained=False)
    assert net(torch.rand(2, 1, 50, 50)).shape == (2, 3)
    assert net.normalize.mean[0] == pytest.approx(mean)


def test_weights_come_from_an_earlier_run_whole_or_not_at_all(local_weights):
    fit = f"fit {TINY} --data.root pics --trainer.max_epochs 1"
    run_cli(f"{fit} --seed_everything 5")
    for number, source in enumerate([RUN, f"{RUN}/checkpoints/best.ckpt"], 1):
        run_cli(f"{fit} --net.weights {source}")
        first, second = (checkpoint(f"runs/photos/version_{n}")["state_dict"] for n in (0, number))
        assert torch.equal(first["net.body.conv1.0.weight"], second["net.body.conv1.0.weight"])
    fewer = {name: value for name, value in local_weights.items() if name != "bn1.bias"}
    prefixed = {f"encoder.{name}": value for name, value in local_weights.items()}
    for weights in (fewer, prefixed, local_weights | {"layer5.weight": torch.ones(1)}):
        torch.save(weights, "other.pth")
        assert "do not match" in refusal(f"{fit} --net.weights other.pth")
    assert "its own weights" in refusal(f"fit --ckpt_path {RUN} --net.weights weights.pth")


def test_ctrl_c_keeps_the_features_and_leaves_no_empty_run(monkeypatch):
    counts, features = [], Backbone.features

    def interrupted(self, images):
        counts.append(len(images) if images.any() else 0)
        if sum(counts) == 16 and counts[-1]:
            raise KeyboardInterrupt
        return features(self, images)

    run_cli(f"fit {TINY} --data.root pics --data.image_size 16")
    monkeypatch.setattr(Backbone, "features", interrupted)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
    with pytest.raises(SystemExit) as stop:
        run_cli(f"fit {TINY} --data.root pics --trainer.accelerator cpu")
    assert stop.value.code == 130
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    run_cli(f"fit {TINY} --data.root pics --trainer.accelerator cpu --save none")
    assert sum(counts) == 20 + 8  # only the batch in hand is computed twice
    assert f"newest run, {RUN}" in run_cli("validate")


def test_missing_weights_say_what_to_do(monkeypatch):
    def offline(*args, **options):
        raise ConnectionError("no route")

    Path("junk.pth").write_text("junk")
    assert "junk.pth does not hold" in refusal(
        f"fit {TINY} --data.root pics --net.weights junk.pth"
    )
    assert "no model called resnot" in refusal(f"fit {TINY} --data.root pics --net.backbone resnot")
    monkeypatch.setattr(timm, "create_model", offline)
    assert "--net.weights FILE" in refusal("fit --config photos --data.root pics")


@pytest.mark.slow
def test_real_pretrained_weights():
    run_cli(
        "fit --config photos --data.root pics --net.backbone resnet18.a1_in1k --data.image_size 64"
    )
    published = timm.create_model("resnet18.a1_in1k", pretrained=True).conv1.weight
    assert torch.equal(checkpoint(RUN)["state_dict"]["net.body.conv1.weight"], published)
    assert results(RUN)["val/acc"] == 1


def test_a_new_head_owes_nothing_to_the_seed(local_weights):
    """Random weights outlived training on a few images, and some seeds took red for blue."""
    tables = []
    for seed in (1, 2):
        flags = f"--net.weights weights.pth --seed_everything {seed} --trainer.precision 32"
        run_cli(f"fit {TINY} --data.root pics --data.batch_size 64 {flags} --name {seed}seed")
        tables.append([float(row["val/loss"]) for row in epoch_rows(f"runs/{seed}seed/version_0")])
    assert tables[0] == pytest.approx(tables[1], rel=1e-3)


def test_a_grown_image_below_the_least_size_still_has_whole_patches():
    net = Backbone(2, 56, "vit_small_patch14_dinov2.lvd142m", pretrained=False)
    assert net.train()(torch.rand(2, 3, 28, 28)).shape == (2, 2)
