from collections import Counter
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from project.data.augment import Augment
from project.data.digits import Digits
from project.data.images import Images
from project.data.module import ImageData
from project.engine import batches
from project.files import splits
from project.nets.normalize import Normalize

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def numbered(count, batch_size):
    """A loader's first arguments, for images whose targets are their own ids."""
    ids = torch.arange(count)
    return torch.zeros(count, 1), ids, ids, batch_size, 0, torch.device("cpu")


def epoch(count, batch_size, rank, processes, done=0, number=0):
    trainer = SimpleNamespace(current_epoch=number, overfit_batches=0)
    trainer.fit_loop = SimpleNamespace(batch_idx=done - 1)
    drawing = lambda batch, *_: batch, None, 7, trainer
    loader = batches.TrainingBatches(*numbered(count, batch_size), *drawing)
    with patch.object(batches, "processes", lambda: (rank, processes)):
        seen = [(batch.targets.tolist(), float(torch.rand(()))) for batch in loader]
        assert len(seen) == len(loader) - done
    return seen


@seeded
@given(st.integers(1, 90), st.integers(1, 20), st.integers(1, 5), st.integers(0, 99))
def test_an_epoch_visits_each_image_once_wherever_it_resumes(count, batch_size, processes, stop):
    shards = [epoch(count, batch_size, rank, processes) for rank in range(processes)]
    assert len({len(shard) for shard in shards}) == 1
    visits = Counter(image for shard in shards for ids, _ in shard for image in ids)
    assert sorted(visits) == list(range(count))
    assert visits.total() == max(count, min(2, batch_size) * processes)
    sizes = [len(ids) for shard in shards for ids, _ in shard]
    assert (
        min(2, batch_size) <= min(sizes) <= max(sizes) <= batch_size + (2 if batch_size < 4 else 0)
    )
    done = stop % len(shards[0])
    for rank, shard in enumerate(shards):
        assert epoch(count, batch_size, rank, processes, done) == shard[done:]


def test_each_epoch_has_its_own_order():
    assert epoch(50, 50, 0, 1, number=0)[0][0] != epoch(50, 50, 0, 1, number=1)[0][0]


@seeded
@given(st.integers(1, 90), st.integers(1, 20), st.integers(1, 5))
def test_evaluation_has_the_same_batches_on_any_number_of_processes(count, batch_size, processes):
    ids = torch.arange(count)
    shards = []
    for rank in range(processes):
        with patch.object(batches, "processes", lambda rank=rank: (rank, processes)):
            shards.append([each.targets for each in batches.Batches(*numbered(count, batch_size))])
    assert len({len(shard) for shard in shards}) == 1
    dealt = {tuple(batch.tolist()) for shard in shards for batch in shard}
    assert dealt == {tuple(batch.tolist()) for batch in ids.split(batch_size)}


class Given(ImageData):
    def __init__(self, images, **kwargs):
        super().__init__(val_fraction=0, **kwargs)
        self.given = images

    def read(self, split):
        return self.given


def test_balance_draws_classes_evenly():
    targets = torch.tensor([0] * 1900 + [1] * 100)
    data = Given(Images(torch.zeros(2000, 1, 1, 1), targets, ["a", "b"]), balance=True)
    assert 900 < sum(batch.targets.sum() for batch in data.train_dataloader()) < 1100


@seeded
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 30)), min_size=1, max_size=80))
def test_a_split_keeps_groups_whole_and_every_class_in_training(rows):
    targets, groups = np.array(rows).T
    held = splits.hold_out(targets, groups, 0.3, seed=0)
    assert not np.isin(groups[held], groups[~held]).any()
    assert set(targets[~held]) == set(targets)


@seeded
@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.integers(2, 6))
def test_folds_are_stratified_and_even(counts, folds):
    classes = np.repeat(np.arange(len(counts)), counts)
    parts = splits.deal(classes, np.arange(len(classes)), [1 / folds] * folds, seed=0)
    for chosen in [*(parts[classes == n] for n in range(len(counts))), parts]:
        assert np.ptp(np.bincount(chosen, minlength=folds)) <= 1


def test_groups_join_through_shared_images():
    groups = splits.join_groups(["x", "x", "y", "z"], ["ann", "bob", "bob", "cy"]).tolist()
    assert groups[0] == groups[1] == groups[2] != groups[3]


def test_only_training_images_are_augmented():
    data = Digits(augment=Augment(brightness=0.5))
    assert not torch.isin(data.images("val").ids, data.images("train").ids).any()
    loaders = data.train_dataloader(), data.val_dataloader(), data.test_dataloader()
    is_plain = [bool(next(iter(loader)).images.min() == 0) for loader in loaders]
    assert is_plain == [False, True, True]


def augmented(images, epoch=0, **settings):
    torch.manual_seed(0)
    augment = Augment(**settings)
    return augment.recolour(*augment.move([images], torch.arange(len(images)), epoch))


@pytest.mark.parametrize("settings", [{"flip": True}, {"shift": 3}, {"rotate": 40, "zoom": 0.5}])
def test_a_target_for_each_pixel_moves_with_its_image(settings):
    masks = (torch.rand(30, 4, 4) > 0.5).repeat_interleave(8, 1).repeat_interleave(8, 2).long()
    images = Images((255 * masks[..., None]).to(torch.uint8), 7 * masks)
    moved = next(iter(Given(images, augment=Augment(**settings)).train_dataloader()))
    assert set(moved.targets.unique().tolist()) == {0, 7}
    assert ((moved.images[:, 0] > 0.5) == (moved.targets == 7)).float().mean() > 0.99
    assert not all((masks == each // 7).all(2).all(1).any() for each in moved.targets)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("channels", [1, 3])
def test_normalize_keeps_its_input_and_the_layout(channels, layout):
    images = torch.rand(2, channels, 4, 5).contiguous(memory_format=layout)
    mean, std = torch.tensor([0.1, 0.2, 0.3]), torch.tensor([0.5, 0.6, 0.7])
    found = Normalize(mean.tolist(), std.tolist())(images)
    expected = (images - mean.view(3, 1, 1)) / std.view(3, 1, 1)
    assert torch.equal(found, expected)
    assert found.stride() == expected.stride()


def test_each_image_is_mirrored_in_every_other_epoch():
    images = torch.rand(1, 3, 4, 4).repeat(200, 1, 1, 1)
    first, second = (augmented(images, epoch, flip=True) for epoch in (0, 1))
    assert torch.equal(first, second.flip(3))
    assert 70 < (first == images).flatten(1).all(1).sum() < 130


def test_each_image_gets_its_own_whole_pixel_shift():
    images = torch.zeros(400, 1, 9, 9)
    images[:, :, 4, 4] = 1
    peaks, places = augmented(images, shift=2).flatten(1).max(1)
    assert peaks.min() > 0.999
    assert set(places.tolist()) == {9 * y + x for y in range(2, 7) for x in range(2, 7)}


def test_each_image_gets_its_own_colours():
    images = torch.rand(1, 3, 4, 4).repeat(20, 1, 1, 1)
    for name in ("brightness", "contrast", "saturation", "zoom", "rotate"):
        assert len(augmented(images, **{name: 0.5}).unique(dim=0)) == 20
