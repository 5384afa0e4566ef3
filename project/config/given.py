"""Turning the objects that a Python caller gives into data and settings."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import LightningDataModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader, Dataset, Subset
from torchvision.datasets import VisionDataset
from torchvision.transforms import Grayscale

from project.config.recipes import read_recipe
from project.data.datasets import Datasets
from project.data.folders import split_folders
from project.data.loaders import Loaders
from project.data.module import ImageData
from project.data.photos import Photos
from project.data.transforms import as_list, is_random
from project.errors import require
from project.nets.backbone import Backbone
from project.tasks.classify import Classify
from project.tasks.task import Task
from project.training.pictures import evaluating
from project.training.saved import Saved


def named(kind: type, **arguments: Any) -> dict[str, Any]:
    return {"class_path": f"{kind.__module__}.{kind.__name__}", "init_args": arguments}


def training_data(train: Any, val: Any, sizes: dict, saved: Saved | None) -> tuple[ImageData, dict]:
    """The data, and the settings that a checkpoint keeps of it."""
    if saved and isinstance(train, str | Path | Dataset) and not isinstance(val, DataLoader):
        size = saved.content["spec"]["file_size"]
        batch_size = saved.content["config"]["data"]["init_args"]["batch_size"]
        sizes = {"batch_size": batch_size} | ({"image_size": size} if size else {}) | sizes
    if isinstance(train, str | Path):
        require(val is None or isinstance(val, str | Path), "If train is a folder, so must val be.")
        settings = {"root": train, "val_root": val, "val_fraction": 0.2} | sizes
        return Photos(**settings), named(Photos, **settings)
    data: ImageData
    if isinstance(train, LightningDataModule):
        require(val is None and not sizes, "A DataModule has its own validation and sizes.")
        data = train if isinstance(train, ImageData) else loaders_of(train, "fit", ["train", "val"])
    elif isinstance(train, DataLoader) or isinstance(val, DataLoader):
        require(not sizes, "A DataLoader has its own batch size and image size.")
        data = Loaders({"train": as_loader(train, shuffle=True), "val": as_loader(val)})
    else:
        given: dict = {"train": lambda: train, "val": None if val is None else lambda: val}
        data = Datasets(**given, val_fraction=0 if val is None else 0.1, **sizes)
    if data.spec.own_preprocessing:
        data.file_transform = data.file_transform or file_transform_of(val, train)
    elif data.transform:  # a checkpoint cannot hold code, so `load` will ask for it
        data.spec.own_preprocessing, data.file_transform = True, data.transform
    return data, named(Datasets, batch_size=data.batch_size)


def test_data(given: Any, trained_on: ImageData) -> ImageData:
    spec = trained_on.spec
    prepared: dict = {"transform": [*(trained_on.file_transform or trained_on.transform)]}
    data: ImageData
    if isinstance(given, str | Path):
        require(spec.file_size, "This model was not trained on a folder. Pass a Dataset or loader.")
        data = Photos(Path(given), image_size=spec.file_size or 0, val_fraction=0, **prepared)
        data.spec = spec
        if spec.file_channels == 1:
            data.transform.insert(0, Grayscale())
        if not split_folders(Path(given))[0]:  # plain class folders: all of it is the test set
            data.loaded["test"] = data.images("train")
    elif isinstance(given, LightningDataModule):
        data = given if isinstance(given, ImageData) else loaders_of(given, "test", ["test"])
    elif isinstance(given, DataLoader):
        data = Loaders({"test": given})
    else:
        data = Datasets(
            test=lambda: given, image_size=spec.file_size, transform=trained_on.transform
        )
    data.spec = spec
    return data


def as_loader(given: Any, shuffle: bool = False) -> Any:
    return DataLoader(given, 64, shuffle) if isinstance(given, Dataset) else given


def loaders_of(module: LightningDataModule, stage: str, splits: list[str]) -> Loaders:
    module.prepare_data()
    module.setup(stage)
    hooks = {s: f"{s}_dataloader" for s in splits if is_overridden(f"{s}_dataloader", module)}
    require(splits[0] in hooks, f"This DataModule has no {splits[0]}_dataloader.")
    return Loaders({split: getattr(module, hook)() for split, hook in hooks.items()}, module)


def model_settings(net: nn.Module | str, data: ImageData, own_optimizer: bool) -> dict[str, Any]:
    batch = data.sample("train", 2, augmented=False)
    has_classes = batch.targets.ndim == 1 and not batch.targets.is_floating_point()
    if isinstance(net, str):
        require(has_classes, "A timm name needs class numbers as targets. Pass a net instead.")
        if not data.spec.classes:
            batches = data.numbered("train") if isinstance(data, Loaders) else []
            name_classes(data, 1 + max(int(each.targets.max()) for each in batches))
        recipe = read_recipe("photos")
        is_raw = bool(batch.images.min() >= 0 and batch.images.max() <= 1)
        settings = {part: recipe[part] for part in ("model", "optimizer")}
        settings["net"] = named(Backbone, backbone=net, normalize=is_raw)
    else:
        require(isinstance(net, nn.Module), "net must be an nn.Module or the name of a timm model.")
        with evaluating(net.cpu()):
            outputs = net(batch.images.clone(memory_format=torch.contiguous_format))
        classifies = has_classes and outputs.ndim == 2 and outputs.shape[1] > 1
        if classifies:
            name_classes(data, outputs.shape[1])
        settings = {
            "net": None,
            "model": named(Classify if classifies else Task, schedule="one_cycle"),
        }
        settings["optimizer"] = named(torch.optim.AdamW, lr=0.003)
    if own_optimizer:  # the caller's rate stays as they set it
        settings["model"]["init_args"]["schedule"] = "constant"
        del settings["optimizer"]
    return settings | {"seed_everything": False}


def name_classes(data: ImageData, count: int) -> None:
    """Classes that the data does not name are called by their numbers."""
    spec = data.spec
    if not spec.classes:
        spec.classes = spec.labels = [str(number) for number in range(count)]
    targets = data.sample("train", 64, augmented=False).targets
    needed = max(len(spec.classes), int(targets.max()) + 1)
    require(count >= needed, f"The net has {count} outputs for {needed} classes, counted from 0.")


def file_transform_of(*sources: Any) -> list[Callable]:
    """The transform of one of torchvision's data sets is all that it does to a file."""
    for dataset in sources:
        while isinstance(dataset, DataLoader | Subset):
            dataset = dataset.dataset
        if isinstance(dataset, VisionDataset) and not is_random(partial(dataset.__getitem__, 0)):
            return as_list(dataset.transform)
    return []


def optimizer_factory(optimizer: Optimizer | Callable, net: nn.Module) -> Callable:
    if not isinstance(optimizer, Optimizer):
        return optimizer
    held = {id(weight) for group in optimizer.param_groups for weight in group["params"]}
    require(held & set(map(id, net.parameters())), "This optimizer belongs to another net.")
    return lambda parameters: optimizer
