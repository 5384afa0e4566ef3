"""Turning the objects that a Python caller gives into data and settings."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning import LightningDataModule, LightningModule
from torch import nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader, Dataset, IterableDataset
from torchmetrics import Metric

from project import PACKAGE
from project.commands.test import on_folder
from project.data.augment import Augment
from project.data.datasets import Datasets
from project.data.masked import MaskedPhotos
from project.data.module import ImageData
from project.data.photos import Labelled, Photos
from project.engine import schedulers
from project.engine.job import Job
from project.engine.loaders import Loaders, peek_into
from project.engine.nets import evaluating
from project.engine.protocols import ImageTask, Spec
from project.engine.recipes import read_recipe
from project.engine.saved import Saved
from project.errors import UserError, require
from project.files.decode import size_text
from project.tasks.classify import Classify
from project.tasks.task import Task

ARGUMENTS = (inspect.signature(kind).parameters for kind in (Labelled, Photos, MaskedPhotos))
DATA_OPTIONS = {"batch_size", "encoding"}.union(*ARGUMENTS) - {"root", "val_root", "kwargs"}


def named(kind: type, **arguments: Any) -> dict[str, Any]:
    return {"class_path": f"{kind.__module__}.{kind.__name__}", "init_args": arguments}


def is_own(net: Any) -> bool:
    return isinstance(net, LightningModule) and not isinstance(net, ImageTask)


def training_data(net: Any, train: Any, val: Any, sizes: dict, saved: Saved | None) -> tuple:
    """The data, and the settings that a checkpoint keeps of it."""
    if train is None or isinstance(train, LightningDataModule):
        require(train or isinstance(net, LightningModule), "Pass the data to train on.")
        require(val is None and not sizes, "A DataModule has its own validation and sizes.")
        if isinstance(train, ImageData):
            return train, named(Datasets, batch_size=train.batch_size)
        return train, None
    if saved and not isinstance(train, DataLoader):
        sizes = stored_sizes(saved) | sizes
    if isinstance(train, str | Path):
        require(val is None or isinstance(val, str | Path), "If train is a folder, so must val be.")
        return from_folder({"root": train, "val_root": val, "val_fraction": 0.2} | sizes)
    others = ", ".join(sizes.keys() - {"batch_size", "image_size"})
    require(not others, f"Only a folder takes {others}.")
    if isinstance(train, Dataset) and not (is_own(net) or isinstance(val, DataLoader)):
        makers: dict = {"train": lambda: train, "val": None if val is None else lambda: val}
        data = Datasets(**makers, val_fraction=0 if val is None else 0.1, **sizes)
        return data, named(Datasets, batch_size=data.batch_size)
    size = sizes.pop("batch_size", 64) if isinstance(train, Dataset) else 64
    require(not sizes, "A DataLoader has its own batch size and image size.")
    return Loaders(train=as_loader(train, size, shuffle=True), val=as_loader(val, size)), None


def stored_sizes(saved: Saved) -> dict[str, Any]:
    if not (stored := saved.content["config"].get("data")):
        return {}
    sizes = {"batch_size": stored["init_args"]["batch_size"]}
    if size := saved.content["spec"]["file_size"]:
        sizes["image_size"] = size_text(size) if isinstance(size, list) else size
    return sizes


def from_folder(settings: dict[str, Any]) -> tuple[Photos, dict[str, Any]]:
    if not (settings.get("masks") or settings.get("target") == "mask"):
        return Photos(**settings), named(Photos, **settings)
    settings = read_recipe("segment")["data"]["init_args"] | settings
    masked = MaskedPhotos(**settings | {"augment": Augment(**settings["augment"])})
    return masked, named(MaskedPhotos, **settings)


def on_test_data(job: Job, given: Any) -> Job:
    if isinstance(given, str | Path):
        return on_folder(job, Path(given))
    if isinstance(given, Dataset) and job.spec and isinstance(job.task, ImageTask):
        dataset, transform = given, job.data.transform if isinstance(job.data, ImageData) else None
        given = Datasets(test=lambda: dataset, image_size=job.spec.file_size, transform=transform)
    if isinstance(given, ImageData):
        given.spec = job.spec
        if not given.has("test") and isinstance(given, Labelled) and list(given.found) == ["train"]:
            given.loaded["test"] = given.found["train"].numbered_as(given.get_spec().labels)
    data = given if isinstance(given, LightningDataModule) else Loaders(test=as_loader(given, 64))
    return replace(job, data=data, measured_on=job.measured_on | {"data": None})


def as_loader(given: Any, batch_size: int, shuffle: bool = False) -> Any:
    shuffle = shuffle and not isinstance(given, IterableDataset)
    return DataLoader(given, batch_size, shuffle) if isinstance(given, Dataset) else given


def model_settings(net: Any, data: Any) -> tuple[dict[str, Any], Spec | None]:
    """The task and optimizer for a bare net, and what is known of the data."""
    settings: dict[str, Any] = dict.fromkeys(("net", "model", "optimizer"))
    is_ours = isinstance(data, ImageData)
    if isinstance(net, LightningModule):
        with suppress(UserError):  # a subclass of a task may take batches of any structure
            if data and not (is_ours or is_own(net)):
                return settings, peek_into(data).spec()
        return settings, None
    require(isinstance(net, nn.Module | str), "net must be a module, or the name of a timm model.")
    peek = None if is_ours else peek_into(data)
    images, targets = peek.sample(64) if peek else data.sample("train", 64, augmented=False)
    spec = peek.spec(count_classes=isinstance(net, str)) if peek else data.get_spec()
    has_classes = targets.ndim == 1 and not targets.is_floating_point()
    if isinstance(net, str):
        require(spec.target, "A timm name needs class numbers as targets. Pass a net instead.")
        recipe = read_recipe("segment" if spec.target == "mask" else "photos")
        is_raw = bool(images.min() >= 0 and images.max() <= 1)
        recipe["net"]["init_args"] |= {"backbone": net} | ({} if is_raw else {"normalize": False})
        return {part: recipe[part] for part in settings}, spec
    with evaluating(net.cpu()):
        outputs = net(images[:2])
    if classifies := has_classes and outputs.ndim == 2 and (count := outputs.shape[1]) > 1:
        needed = max(len(spec.classes), int(targets.max()) + 1)
        require(count >= needed, f"The net has {count} outputs for {needed} classes, from 0.")
    has_kind = spec.target not in ("", "class")  # whose task will take Classify's place
    settings["model"] = named(Classify if classifies or has_kind else Task, schedule="one_cycle")
    return settings | {"optimizer": named(torch.optim.AdamW, lr=0.003)}, spec


def use_criterion(job: Job, criterion: Callable | None) -> None:
    if criterion is not None:
        require(not is_own(job.task), "A LightningModule has its own loss, and takes no criterion.")
        del job.task.criterion  # a function cannot be assigned over a module
        job.task.criterion, job.own_criterion = criterion, True


def use_metrics(job: Job, metrics: dict[str, Metric] | None) -> None:
    if metrics is not None:
        require(not is_own(job.task), "A LightningModule logs its own metrics.")
        values = metrics.values() if isinstance(metrics, dict) else [None]
        is_named = all(isinstance(each, Metric) for each in values)
        require(is_named, "metrics is a dict of names and torchmetrics Metrics.")
        job.task.tally.metrics |= metrics


def use_optimizer(task: Any, optimizer: Any, lr_scheduler: Any) -> None:
    """Each may be the thing itself, or a function that makes it."""
    if hasattr(lr_scheduler, "optimizer"):
        scheduler, optimizer = lr_scheduler, optimizer or lr_scheduler.optimizer
        require(optimizer is scheduler.optimizer, "This scheduler belongs to another optimizer.")
        lr_scheduler = lambda optimizer: scheduler  # noqa: E731
    if isinstance(made := optimizer, Optimizer):
        held = {weight for group in made.param_groups for weight in group["params"]}
        require(held & set(task.parameters()), "This optimizer belongs to another net.")
        optimizer = lambda parameters: made  # noqa: E731
    usage = f"As in {PACKAGE.name}.fit(net, train, optimizer=optimizer, lr_scheduler=scheduler)."
    are_makers = all(callable(each) for each in (optimizer, lr_scheduler) if each)
    require(are_makers, f"Pass one of each. {usage}")
    if type(task).configure_optimizers is Task.configure_optimizers:
        task.optimizer = optimizer or task.optimizer
        task.lr_scheduler = lr_scheduler or task.lr_scheduler
    elif optimizer or lr_scheduler:
        schedulers.configure(task, optimizer, lr_scheduler)
