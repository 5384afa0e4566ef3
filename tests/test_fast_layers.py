"""Layers that are written for speed give the same numbers as the plain ones."""

import pytest
import torch
from torch import nn

from project.nets import conv_pool
from project.nets.lenet import LeNet
from project.nets.normalize import Normalize

LAYOUTS = [torch.contiguous_format, torch.channels_last]


@pytest.fixture(autouse=True)
def on_any_cpu(monkeypatch):
    monkeypatch.setattr(conv_pool, "HAS_AVX512", True)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("shape", "kernel", "widened"),
    [
        ((32, 3, 32, 32), 5, True),
        ((33, 1, 28, 28), 5, True),
        ((32, 2, 9, 6), 3, True),
        ((32, 3, 30, 30), 5, False),
        ((4, 3, 32, 32), 5, False),
    ],
)
def test_widened_filters_give_the_same_maps_and_gradients(shape, kernel, widened, layout):
    conv, pool = nn.Conv2d(shape[1], 6, kernel).double(), nn.MaxPool2d(2)
    images = torch.randn(shape).double().contiguous(memory_format=layout).requires_grad_()
    found, expected = conv_pool.conv_pool(conv, pool, images), pool(conv(images))
    assert (found.grad_fn.name() != expected.grad_fn.name()) == widened
    torch.testing.assert_close(found, expected)
    inputs, upstream = [images, *conv.parameters()], torch.randn_like(expected)
    torch.testing.assert_close(
        torch.autograd.grad(found, inputs, upstream),
        torch.autograd.grad(expected, inputs, upstream),
    )


@pytest.mark.parametrize(
    ("changes", "pool"),
    [
        ({"padding": 2}, nn.MaxPool2d(2)),
        ({"padding": "same"}, nn.MaxPool2d(2)),
        ({"stride": 2}, nn.MaxPool2d(2)),
        ({"dilation": 2}, nn.MaxPool2d(2)),
        ({"groups": 3}, nn.MaxPool2d(2)),
        ({"bias": False}, nn.MaxPool2d(2)),
        ({}, nn.MaxPool2d(2, 1)),
        ({}, nn.MaxPool2d(3)),
        ({}, nn.AvgPool2d(2)),
    ],
)
def test_layers_that_a_user_has_changed_do_what_they_say(changes, pool):
    conv, images = nn.Conv2d(3, 6, 5, **changes), torch.randn(32, 3, 32, 32)
    torch.testing.assert_close(conv_pool.conv_pool(conv, pool, images), pool(conv(images)))


@pytest.mark.parametrize("layer", ["conv1", "pool"])
@pytest.mark.parametrize("register", ["register_forward_hook", "register_forward_pre_hook"])
def test_hooks_still_see_each_layer(layer, register):
    net, calls = LeNet(10, 3, 32), []
    getattr(getattr(net, layer), register)(lambda *arguments: calls.append(layer))
    net(torch.rand(32, 3, 32, 32))
    assert len(calls) == {"conv1": 1, "pool": 2}[layer]


def test_training_after_inference_mode():
    conv_pool.copy_positions.cache_clear()
    net, images = LeNet(10, 3, 32), torch.rand(32, 3, 32, 32)
    with torch.inference_mode():
        net(images)
    net(images).sum().backward()
    assert net.conv1.weight.grad.any()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("channels", [1, 3])
def test_normalize_keeps_its_input_and_the_layout(channels, layout):
    images = torch.rand(2, channels, 4, 5).contiguous(memory_format=layout)
    mean, std = torch.tensor([0.1, 0.2, 0.3]), torch.tensor([0.5, 0.6, 0.7])
    found = Normalize(mean.tolist(), std.tolist())(images)
    expected = (images - mean.view(3, 1, 1)) / std.view(3, 1, 1)
    assert torch.equal(found, expected)
    assert found.stride() == expected.stride()
