"""The arithmetic: metrics, the optimizer and the nets."""

import copy

import pytest
import torch
from torch import nn

from project.data.digits import Digits
from project.engine.protocols import Batch, Spec
from project.nets.fast_cnn import FastCNN
from project.tasks.classify import Classify
from project.training.muon import orthogonalize
from project.training.optimizers import make_optimizer


def classifier(classes, net=None, **options):
    spec = Spec(list(classes), list(classes), [1, 4, 4], 4, 1, False)
    return Classify(net=net or nn.Flatten(), spec=spec, **options).eval()


def test_accuracy_counts_images_and_the_class_mean_has_its_own_name():
    task, targets = classifier("abc", nn.Identity()), torch.tensor([0, 0, 0, 0, 1, 1])
    found = task.metrics(task.score(Batch(torch.eye(3)[[0, 0, 0, 0, 0, 1]], targets)))
    expected = {"acc": 5 / 6, "balanced_acc": 0.75, "f1": (8 / 9 + 2 / 3) / 2, "acc/b": 0.5}
    assert {name: float(found[name]) for name in expected} == pytest.approx(expected)
    assert "acc/c" not in found


def test_auroc_for_two_classes():
    task, second = classifier("ab", nn.Identity()), torch.tensor([0.1, 0.4, 0.35, 0.8])
    batch = Batch(torch.stack([1 - second, second], 1).log(), torch.tensor([0, 0, 1, 1]))
    assert task.metrics(task.score(batch))["auroc"] == 0.75


@pytest.mark.parametrize("flips", [False, True])
def test_tta_mirrors_only_where_the_recipe_allows(flips):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Flatten(), nn.Linear(16, 2))
    task, images = classifier("ab", net, tta=True, flips_keep_class=flips), torch.rand(3, 1, 4, 4)
    assert not torch.allclose(task.infer(images), net(images).softmax(1))
    assert any(torch.equal(view, images.flip(3)) for view in task.views(images)) == flips


def test_the_first_layer_whitens():
    images = Digits().sample("train", 500).images
    net = FastCNN(10, 1, 28)
    net.calibrate(images)
    patches = net.whiten(net.normalize(images))[:, :4].transpose(0, 1).flatten(1)
    torch.testing.assert_close(
        patches @ patches.T / patches.shape[1], torch.eye(4), atol=0.03, rtol=0
    )


def test_muon_evens_out_singular_values_and_keeps_directions():
    torch.manual_seed(0)
    gradient = torch.randn(8, 4, 3, 3) * torch.logspace(0, 1, 8).view(8, 1, 1, 1)
    left, _, right = torch.linalg.svd(gradient.flatten(1), full_matrices=False)
    inner = left.T @ orthogonalize(gradient).flatten(1) @ right.T
    torch.testing.assert_close(inner, inner.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < inner.diag().min() < inner.diag().max() < 1.3


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD])
def test_fused_steps_equal_plain_ones(kind):
    torch.manual_seed(0)
    nets = [nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)]
    nets.append(copy.deepcopy(nets[0]))
    images = torch.randn(2, 3, 5, 5)
    optimizers = [make_optimizer(kind, classifier("ab", nets[0])), kind(nets[1].parameters())]
    assert optimizers[0].param_groups[0]["fused"]
    for net, optimizer in zip(nets * 3, optimizers * 3, strict=True):
        optimizer.zero_grad()
        net(images).square().sum().backward()
        optimizer.step()
    torch.testing.assert_close(nets[0].weight, nets[1].weight)
