from collections import Counter
from types import SimpleNamespace

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from project.data import order, splits
from project.data.augment import Augment
from project.data.batches import Fetcher, TrainingBatches
from project.data.digits import Digits
from project.data.images import Images

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def epoch(count, batch_size, rank, processes, done=0, number=0):
    trainer = SimpleNamespace(global_rank=rank, world_size=processes, current_epoch=number)
    trainer.fit_loop = SimpleNamespace(batch_idx=done - 1)
    images = Images(None, torch.zeros(count, dtype=torch.long))
    fetcher = Fetcher(lambda ids, seed: ids.tolist())
    batches = TrainingBatches(images, fetcher, trainer, 0, batch_size, False, 7, torch.tensor(0))
    seen = [(ids, float(torch.rand(()))) for ids in batches]
    assert len(seen) == len(batches) - done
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
    shards = [order.evaluation_batches(ids, batch_size, n, processes) for n in range(processes)]
    assert len({len(shard) for shard in shards}) == 1
    dealt = {tuple(batch.tolist()) for shard in shards for batch in shard}
    assert dealt == {tuple(batch.tolist()) for batch in ids.split(batch_size)}


def test_balance_draws_classes_evenly():
    targets = torch.tensor([0] * 1900 + [1] * 100)
    drawn = order.shuffled(torch.arange(2000), targets, balance=True, seed=0)
    assert 900 < targets[drawn].sum() < 1100


@seeded
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 30)), min_size=1, max_size=80))
def test_a_split_keeps_groups_whole_and_every_class_in_training(rows):
    targets, groups = torch.tensor(rows).T
    train, val = splits.hold_out(Images(None, targets, list("abcd"), groups=groups), 0.3, seed=0)
    held = val.ids if val else torch.arange(0)
    assert sorted([*train.ids.tolist(), *held.tolist()]) == list(range(len(rows)))
    assert not torch.isin(groups[held], groups[train.ids]).any()
    assert set(targets[train.ids].tolist()) == set(targets.tolist())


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
    for split, changes in (("train", True), ("val", False), ("test", False)):
        batch = data.fetch(split, data.images(split).ids[:8])
        after = data.on_after_batch_transfer(batch, 0).images
        assert torch.equal(after, batch.images / 255) != changes


def augmented(images, epoch=0, **settings):
    torch.manual_seed(0)
    return Augment(**settings)(images, torch.arange(len(images)), torch.tensor(epoch))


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
