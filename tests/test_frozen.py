"""The solved head, the features in 8 bits, and the flags that competitors reach for."""

from pathlib import Path

import pytest
import torch
from helpers import (
    QUICK,
    TINY,
    TINY_NET,
    checkpoint,
    make_classes,
    refusal,
    results,
    run_cli,
    run_process,
    table,
)
from sklearn.linear_model import LogisticRegression

from project import fit, load
from project.data.augment import Augment
from project.data.targets import Classes
from project.engine import int8
from project.nets.backbone import Backbone

RUN = "runs/photos/version_0"
ALIKE = {"one": 20, "two": 20}  # grey noise, so a head can only learn them by heart


def test_the_head_is_logistic_regression():
    make_classes("pics", {"red": 12, "maroon": 5, "brown": 9})
    run_cli(f"fit {TINY} --data.root pics --data.val_fraction 0 --trainer.precision 32")
    job = load(RUN).jobs[0]
    images, targets = job.data.sample("train", 99)
    with torch.no_grad():
        features, ours = (
            job.task.net.standardize(job.task.net.features(images)),
            job.task.infer(images),
        )
    theirs = LogisticRegression(C=0.1, tol=1e-8).fit(features, targets).predict_proba(features)
    assert ours.numpy() == pytest.approx(theirs, abs=0.01)


def test_validation_images_are_learnt_from_but_never_scored_by_that_head():
    make_classes("pics", ALIKE)
    run_cli(f"fit {TINY} --data.root pics --data.val_fraction 0.5 --trainer.precision 32")
    honest = results(RUN)["val/log_loss"]
    run = load(RUN)
    val = run.jobs[0].data.images("val")
    paths = [Path("pics", val.names[row]) for row in val.ids]
    said = [
        x.probabilities[path.parent.name] for x, path in zip(run.predict(paths), paths, strict=True)
    ]
    assert -torch.tensor(said).log().mean() < 0.6 < honest
    for line in ("validate", f"validate --ckpt_path {RUN} {RUN}"):  # the second is an ensemble
        printed = [x.split()[1] for x in run_cli(line).splitlines() if "val/log_loss" in x]
        assert float(printed[-1]) == pytest.approx(honest, abs=1e-3)


def test_a_validation_set_of_the_users_own_is_never_learnt_from():
    make_classes("pics/train", ALIKE), make_classes("pics/val", ALIKE)
    run_cli(f"fit {TINY} --data.root pics")
    assert not checkpoint(RUN)["state_dict"]["net.extra.weight"].any()


@pytest.mark.parametrize("flag", ["--data.balance true", "--model.class_weights true"])
def test_a_rare_class_can_count_as_much_as_a_common_one(flag):
    make_classes("pics", {"one": 90, "two": 10})
    make_classes("new", {"any": 40})
    means = []
    for flags in ("", flag):
        run_cli(f"fit {TINY} --data.root pics --data.val_fraction 0 --data.image_size 4 {flags}")
        run_cli("predict --input new --output out.csv")
        means.append(sum(float(row[3]) for row in table("out.csv")[1:]) / 40)
    assert means[1] > means[0] + 0.05


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_8_bits_give_nearly_the_same_features_whatever_the_batch(dtype):
    net = Backbone(2, 64, "test_vit", pretrained=False, frozen=True).eval()
    if not int8.suits(net.body):
        pytest.skip("only x86 has these kernels")
    twin, images = (
        int8.quantized(net.body, net.normalize, net.size, dtype),
        torch.rand(5, 3, 64, 64),
    )
    assert twin is not net.body and type(net.body.blocks[0]) is not int8.Block
    with torch.no_grad(), torch.autocast("cpu", enabled=dtype != torch.float32):
        exact, quick, alone = (
            body(net.normalize(x)).float()
            for body, x in ((net.body, images), (twin, images), (twin, images[:1]))
        )
    assert torch.cosine_similarity(exact, quick).min() > 0.99
    assert torch.cosine_similarity(alone, quick[:1]) > 0.999
    assert not int8.suits(Backbone(2, 64, "test_resnet", pretrained=False).body)


@pytest.mark.slow
def test_each_process_computes_a_share_of_the_features(tmp_path):
    make_classes("pics", {"red": 15, "blue": 15})
    run_process(f"fit {TINY} --data.root pics --trainer.accelerator cpu --trainer.devices 2")
    shares = [len(path.read_text().splitlines()) - 1 for path in tmp_path.rglob("features-*.keys")]
    assert len(shares) == 2 and sum(shares) == 30
    assert results(RUN)["val/acc"] == 1


def test_a_transformer_learns_more_gently_than_a_convolutional_net():
    shares = [
        Backbone(2, 32, name, pretrained=False, gentle=True).parameter_groups()[1]["share"]
        for name in ("test_vit", "test_resnet")
    ]
    assert shares[0] < shares[1] / 5


def test_a_rectangle_and_a_warm_start():
    make_classes("pics", {"red": 8, "blue": 8})
    run_cli(f"fit {TINY} --data.root pics --data.image_size 32x48")
    assert checkpoint(RUN)["spec"]["shape"] == [3, 32, 48]
    flags = f"{TINY_NET} --data.root pics --net.weights {RUN} --seed_everything 5"
    run_cli(f"fit --config photos_finetune {flags} --pictures false --trainer.max_epochs 1")
    first, second = (
        checkpoint(run)["state_dict"] for run in (RUN, "runs/photos_finetune/version_0")
    )
    assert torch.equal(first["net.body.conv1.0.weight"], second["net.body.conv1.0.weight"])
    assert "Wrote 8" in run_cli("predict --input pics/red")
    assert "HEIGHTxWIDTH" in refusal(f"fit {TINY} --data.root pics --data.image_size 32*48")


def augmented(images, targets, progress=1, **changes):
    return Augment(**changes)(
        images, targets, Classes(["a", "b"]), torch.arange(len(images)), 0, progress
    )


@pytest.mark.parametrize("way", ["mixup", "cutmix"])
def test_a_mixed_target_is_the_share_of_each_image(way):
    targets = torch.arange(8) % 2
    images, shares = augmented(
        targets.view(-1, 1, 1, 1).expand(8, 3, 20, 20).float(), targets, **{way: 5}
    )
    assert 0 < shares[0, 1] < 1
    assert images.mean((1, 2, 3)).tolist() == pytest.approx(shares[:, 1].tolist())


def test_turns_flips_and_growth():
    images, targets = torch.arange(4.0).view(1, 1, 2, 2).repeat(99, 1, 1, 1), torch.zeros(99).long()
    for changes, count in (({"vertical_flip": True}, 2), ({"quarter_turns": True}, 4)):
        assert len(augmented(images, targets, **changes)[0].unique(dim=0)) == count
    sizes = [
        augmented(torch.rand(2, 1, 32, 32), targets[:2], n / 8, grow=(0.625, 0.75, 0.875, 1))[
            0
        ].shape[2]
        for n in range(9)
    ]
    assert sizes == [20, 20, 24, 24, 28, 28, 32, 32, 32]


def test_mixing_and_averaged_weights_train():
    run_cli(f"fit {QUICK} --data.augment.mixup 0.2 --ema 0.5", "--trainer.max_epochs=5")
    saved = checkpoint("runs/digits/version_0")
    name = "net.head.weight"
    assert not torch.equal(saved["state_dict"][name], saved["current_model_state"][name])
    assert saved["history"]["rows"][-1]["val/acc"] > 0.2


def test_python_resumes_a_run_as_it_was_made_and_not_as_the_recipe_is_now():
    make_classes("pics", {"red": 8, "blue": 8})
    run_cli(f"fit {TINY} --data.root pics --net.depths 0 --net.solve false --model Probe")
    run = fit("test_resnet", "pics", resume=RUN, epochs=3, pictures=False)
    assert run.history["epoch"] == [1, 2, 3]
