"""The numbers behind the pictures."""

import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from helpers import QUICK, events, make_image, run_cli
from torch import nn

from project.engine.protocols import Batch
from project.nets.backbone import Backbone
from project.nets.mlp import MLP
from project.reports import (
    autograd,
    classes,
    curves,
    gradcam,
    gradients,
    grids,
    layers,
    style,
)

SCORES = {
    "id": torch.tensor([10, 11, 12, 13]),
    "target": torch.tensor([0, 0, 0, 1]),
    "predicted": torch.tensor([0, 1, 0, 0]),
    "confidence": torch.tensor([0.9, 0.6, 0.8, 0.99]),
}


def fetch(ids):
    return Batch((ids / 100).view(-1, 1, 1, 1).expand(-1, 3, 4, 4), ids)


def texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def test_each_picture_goes_to_the_report_and_to_tensorboard(digits_run):
    run_cli("test")
    run_cli("inspect")
    names = {"samples", "loss", "accuracy", "confusion", "per_class", "mistakes"}
    names |= {"features", "gradcam", "gradients"} | ({"graph"} if shutil.which("dot") else set())
    log = events(digits_run)
    assert set(log.Tags()["images"]) == {p.stem for p in digits_run.glob("report/*.png")} == names
    for name in names:
        assert (
            log.Images(name)[-1].encoded_image_string
            == (digits_run / f"report/{name}.png").read_bytes()
        )
    assert any("Conv2d" in node.name for node in log.Graph().node)
    assert "head.weight" in (digits_run / "report/graph.dot").read_text()


def test_one_flag_turns_them_off():
    run_cli(f"fit {QUICK} --pictures false")
    assert not list(Path("runs").rglob("*.png"))


def test_they_are_kept_current_in_a_long_run(monkeypatch):
    monkeypatch.setattr("project.engine.pictures.FitPictures.REDRAW_SECONDS", 0)
    run_cli(f"fit {QUICK} --pictures true")
    assert [image.step for image in events("runs/digits/version_0").Images("loss")] == [6, 12]


@pytest.mark.parametrize("net", ["LeNet", "project.nets.mlp.MLP"])
def test_inspect_on_the_users_image(net):
    run_cli(f"fit {QUICK} --net {net}")
    assert "gradcam.png" in run_cli("inspect --input", make_image("mine.jpg"))


def test_curves():
    rows = [{"epoch": 1, "train/acc": 0.5, "val/acc": 0.4}, {"epoch": 2, "train/acc": 0.7}]
    figure = curves.draw_all(rows, [], ["train/acc", "val/acc"], ["val/acc"], 1)["accuracy"]
    train, val, best = figure.axes[0].lines
    assert (best.get_xdata(), best.get_label()) == ([1, 1], "best: epoch 1")
    assert (train.get_xydata().tolist(), val.get_xydata().tolist()) == (
        [[1, 0.5], [2, 0.7]],
        [[1, 0.4]],
    )


def test_confusion_per_class_and_mistakes():
    figures = classes.draw_all(SCORES, ["cat", "dog"], fetch, [f"{n}.jpg" for n in range(14)])
    cells = {text.get_position(): text.get_text() for text in figures["confusion"].axes[0].texts}
    assert cells == {(0, 0): "2", (1, 0): "1", (0, 1): "1"}  # (predicted, true)
    assert texts(figures["per_class"]) == ["0.0% of 1", "66.7% of 3"]
    assert texts(figures["mistakes"])[1:] == [
        "true: dog\nsaid: cat (99%)\n13.jpg",
        "true: cat\nsaid: dog (60%)\n11.jpg",
    ]
    shown = [image.get_array().mean() for image in figures["mistakes"].axes[0].images]
    assert shown == pytest.approx([0.13, 0.11])


def test_with_200_classes_the_weakest_are_named():
    targets = torch.arange(200).repeat(5)
    predicted = targets.clone()
    predicted[150] = 7
    names = [f"犬 ${number}$" for number in range(200)]
    with style.applied(), warnings.catch_warnings(action="error"):  # as for a missing glyph
        right, _, total = classes.counts(predicted, targets, 200)
        bars = classes.shares(right, total, names, "Accuracy")
        for figure in (classes.confusion(predicted, targets, names), bars):
            labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
            assert len(labels) == 25
            assert "犬 $150$" in labels
            style.to_png(figure)


def test_samples_keep_their_true_colours():
    images = torch.rand(2, 3, 4, 4) * 0.3
    shown = grids.captioned(images, ["a", "b"], "").axes[0].images[1].get_array()
    np.testing.assert_allclose(shown, images[1].permute(1, 2, 0))


def test_gradcam_finds_the_evidence():
    net = nn.Sequential(nn.Conv2d(2, 2, 1, bias=False), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    nn.init.dirac_(net[0].weight)
    images = torch.zeros(1, 2, 8, 8)
    images[0, 1, 1, 6], images[0, 0, 5, 2] = 1, 0.9  # the winning class, and the other
    heat, _ = gradcam.gradcam(net, net, images)
    assert heat[0, 0].nonzero().tolist() == [[1, 6]]


def test_feature_maps_are_the_layers_outputs():
    net = nn.Sequential(nn.Conv2d(1, 3, 3), nn.ReLU(inplace=True), nn.MaxPool2d(2))
    image = torch.randn(1, 1, 10, 10)
    (_, conv), (_, pool) = layers.feature_maps(net, net, image)
    assert torch.equal(conv, net[0](image)[0])
    assert torch.equal(pool, net(image)[0])
    mlp = MLP(10, 1, 10, width=16)
    assert [maps.shape for _, maps in layers.feature_maps(mlp, mlp, image)] == [(1, 4, 4)] * 3


def test_a_frozen_transformer_has_maps_too():
    net = timm.create_model("test_vit", img_size=64).eval().requires_grad_(False)
    image = torch.rand(1, 3, 64, 64)
    assert [maps.shape[1:] for _, maps in layers.feature_maps(net, net, image)] == [(4, 4)] * 7
    assert gradcam.gradcam(net, net, image)[0].std() > 0


def test_gradcam_finds_the_evidence_in_channels_last_features():
    class Attention(nn.Identity):
        pass

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention = Attention()

        def forward(self, images):
            return images.permute(0, 2, 3, 1) * 1

    net, images = nn.Sequential(Block()), torch.zeros(1, 5, 8, 8)
    images[0, 1, 1, 6] = 1
    heat, _ = gradcam.gradcam(lambda x: net(x).mean((1, 2)), net, images)
    assert heat[0, 0].nonzero().tolist() == [[1, 6]]


@pytest.mark.parametrize(
    "name",
    ["xcit_nano_12_p16_224", "efficientvit_m0", "test_maxvit", "mobilevit_xxs", "tiny_vit_5m_224"],
)
def test_families_with_layouts_of_their_own_have_square_maps(name):
    size = timm.get_pretrained_cfg(name).input_size[-1]
    net, images = Backbone(3, size, name, pretrained=False).eval(), torch.rand(1, 3, size, size)
    shapes = [maps.shape for _, maps in layers.feature_maps(net, net, images)]
    assert len(shapes) > 3
    assert all(height == width for _, height, width in shapes)
    assert gradcam.gradcam(net, net, images)[0].shape == (1, 1, size, size)


def test_gradients_show_a_dead_layer():
    net = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2), nn.Linear(2, 2))
    nn.init.constant_(net[0].bias, -99)
    sizes = gradients.sizes(net, lambda: net(torch.ones(1, 2)).sum())
    assert sizes["0.weight"] == 0
    assert sizes["3.weight"] == pytest.approx(net[2].bias.square().mean().sqrt().item())
    assert ["dead" in text for text in texts(gradients.draw(sizes, set()))] == [True, True, False]


def test_the_autograd_graph_has_each_step_once():
    x = torch.ones(2, requires_grad=True)
    y = x + 2
    dot = autograd.to_dot((y * y.exp()).mean(), {"x": x})
    assert [dot.count(name) for name in ("Add", "Exp", "Mul", "Mean", "x\\n(2,)", "->")] == [
        1
    ] * 5 + [6]


def test_patch_tokens_go_back_on_a_grid_that_is_not_square():
    tokens = torch.arange(-1.0, 8 * 16).view(1, -1, 1)  # a class token, then the patches
    maps = layers.as_maps(tokens, torch.zeros(1, 3, 112, 224))
    assert maps[0, 0].equal(torch.arange(8.0 * 16).view(8, 16))


def test_more_depths_leave_gradcam_alone_and_the_second_head_is_not_called_dead():
    image, heats = torch.rand(1, 3, 96, 96), []
    for depths in (0, 2):
        torch.manual_seed(0)
        net = Backbone(2, 96, "test_vit", False, frozen=True, solve=True, depths=depths).eval()
        net.head.weight.data[:, : net.own_width] = torch.linspace(-1, 1, net.own_width).sin()
        net.head.weight.data[:, net.own_width :], net.is_held_out = 1e-9, True
        heats.append(gradcam.gradcam(net, net, image)[0])
    assert torch.allclose(*heats, atol=0.01)
    sizes = gradients.sizes(net, lambda: net(image).sum())
    assert "head.weight" in sizes and "extra.weight" not in sizes
