"""A stranger's checkpoint imports nothing, opens no settings, and writes only into runs/."""

import contextlib
import copy
import random
import sys
from pathlib import Path

import pytest
import torch
from helpers import QUICK, checkpoint, refusal, run_cli

from project.engine.experiment import Experiment
from project.engine.saved import Saved
from project.errors import UserError

LOGGER = {"class_path": "lightning.pytorch.loggers.CSVLogger", "init_args": {"save_dir": "mine"}}
COMPOSE = "torchvision.transforms.Compose"
BAITS = [
    *("e.e", "e", "auto", "cpu", "bait.yaml", '{"class_path": "e.e"}', "local-dir:mine"),
    *({"class_path": "e.e"}, ["bait.yaml"], ["e.e"], {"a.class_path": "e.e"}, LOGGER, [LOGGER]),
    {"class_path": COMPOSE, "init_args": {"transforms": [LOGGER]}},
    {"class_path": COMPOSE, "init_args": {"transforms": "auto"}},
    {"class_path": COMPOSE, "dict_kwargs": {"transforms": ["e.e"]}},
    {"class_path": "torchvision.transforms.Lambda", "init_args": {"lambd": "e.e"}},
    {"class_path": "torch.nn.DataParallel", "init_args": {"module": {"class_path": "e.e"}}},
    {"class_path": "torch.optim.optimizer.torch.save"},
    {"class_path": "lightning.pytorch.callbacks.LambdaCallback", "init_args": {"setup": "e.e"}},
]


@pytest.fixture
def content():
    run_cli(f"fit {QUICK} --trainer.callbacks EarlyStopping --trainer.callbacks.monitor val/loss")
    Path("e.py").write_text("open('mine/imported', 'w')\ne = print")
    for name in ("e", "auto", "cpu", "bait.yaml"):
        Path(name).write_text("class_path: e.e")
    Path("mine/lightning_logs/version_0").mkdir(parents=True)
    Path("mine/lightning_logs/version_0/metrics.csv").write_text("kept")
    Path("mine/best.ckpt").write_text("kept")
    before = sorted(Path("mine").rglob("*"))
    yield checkpoint("runs/digits/version_0")
    assert sorted(Path("mine").rglob("*")) == before
    assert "e" not in sys.modules


def places(value):
    for key, item in value.items() if isinstance(value, dict) else []:
        yield value, key
        yield from places(item)


def test_any_bait_in_any_setting(content):
    rng, count = random.Random(0), len(list(places(content["config"])))
    assert count > 80
    for number in range(count):
        for bait in ["e.e", "auto", *rng.sample(BAITS, 3)]:
            config = copy.deepcopy(content["config"])
            owner, key = list(places(config))[number]
            owner[key] = bait
            saved = Saved(Path("edited.ckpt").absolute(), content | {"config": config})
            with contextlib.suppress(UserError):
                Experiment([], saved=saved, resuming=True).job()
            assert "e" not in sys.modules, (key, bait)


def test_a_logger_inside_a_transform(content):
    content["config"]["data"]["init_args"]["transform"] = BAITS[13]
    torch.save(content, "edited.ckpt")
    assert "--config" in refusal("test --ckpt_path edited.ckpt")


def test_a_model_checkpoints_list_of_files_deletes_nothing(content):
    Path("shared/checkpoints").mkdir(parents=True)
    victim = str(Path("shared").absolute() / "../mine/best.ckpt")
    saver = {
        "class_path": "lightning.pytorch.callbacks.ModelCheckpoint",
        "init_args": {"dirpath": ""},
    }
    content["config"]["trainer"]["callbacks"] = [saver]
    key = "ModelCheckpoint{'monitor': None, 'mode': 'min', 'every_n_train_steps': 0, "
    key += "'every_n_epochs': 1, 'train_time_interval': None}"
    state = {"dirpath": str(Path("shared").absolute()), "best_model_path": victim}
    content["callbacks"] = {key: state | {"best_model_score": None}}
    torch.save(content, "shared/checkpoints/last.ckpt")
    run_cli("fit --ckpt_path shared --trainer.max_epochs 3")
    assert list(Path("shared").glob("epoch=2*.ckpt"))
