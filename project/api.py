"""Training from Python. It builds the same Job as the command line does."""

import base64
import html
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from lightning import LightningModule, Trainer
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import Dataset

from project import given
from project.commands._inference import as_image_task, features_of, predictions
from project.commands.audit import Audit, audit_of
from project.commands.export import write_onnx
from project.console import say, short
from project.data.module import ImageData
from project.engine import evaluation, fitting, runs
from project.engine.experiment import Experiment
from project.engine.job import Job, Options
from project.engine.loaders import Loaders, file_transform_of
from project.engine.trainer import quiet_libraries
from project.errors import require
from project.files.inputs import as_sources
from project.files.transforms import as_list

CURVES = ("loss", "accuracy", "psnr", "map", "r2", "kappa", "miou")


@dataclass(repr=False)
class Run:
    """A trained model and its folder."""

    dir: Path
    history: dict[str, list[float]]  # such as history["val/acc"], with one value for each epoch
    jobs: list[Job]  # several, for a crossval

    @property
    def net(self) -> nn.Module:
        task = self.jobs[0].task
        return task if given.is_own(task) else task.net

    def test(self, data: Any = None) -> dict[str, float]:
        """Score a DataLoader, Dataset, folder or DataModule; left out, the run's own test set."""
        with quiet_libraries():
            job = self._only_job() if data is None else given.on_test_data(self._only_job(), data)
            return evaluation.evaluate(job, "test", self.dir)[0]

    def predict(self, images: Any) -> list[Any]:
        """One result for each path, PIL image or array. A folder stands for the images in it."""
        with quiet_libraries():
            jobs = [as_image_task(job, own_step=True) for job in self.jobs]
            sources = as_sources(images, jobs[0].task.spec.file_size)
            return list(predictions(jobs, sources)) if sources else []

    def features(self, images: Any) -> Tensor:
        """[images, width], for clustering or searching: what the net's head gets."""
        with quiet_libraries():
            job = as_image_task(self._only_job())
            return features_of(job, as_sources(images, job.task.spec.file_size))

    def export(self, path: str | Path = "model.onnx") -> Path:
        with quiet_libraries():
            write_onnx(self._only_job(), Path(path))
        return Path(path)

    def _only_job(self) -> Job:
        require(len(self.jobs) == 1, "This is a crossval. Load one of its folds.")
        return self.jobs[0]

    def __repr__(self) -> str:
        return f"Run({short(self.dir)!r})"

    def _repr_html_(self) -> str:
        """A notebook shows the curves."""
        paths = [self.dir / "report" / f"{name}.png" for name in CURVES]
        encoded = [base64.b64encode(path.read_bytes()).decode() for path in paths if path.exists()]
        images = "".join(f'<img width="420" src="data:image/png;base64,{png}">' for png in encoded)
        return f"<p>{html.escape(repr(self))}</p>{images}"


def fit(
    net: nn.Module | str,
    train: Any = None,
    val: Any = None,
    criterion: Callable | None = None,
    optimizer: Optimizer | Callable | None = None,
    epochs: int | None = None,
    save: Literal["best", "every", "none"] | int = "best",
    name: str | None = None,
    out: str | Path = "runs",
    resume: str | Path | None = None,
    lr_scheduler: Any = None,
    **trainer_options: Any,
) -> Run:
    """Train a net in place, and leave it with its best weights.

    Args:
        net: Any LightningModule or nn.Module, or the name of a timm model to put a new head on.
        train: A DataLoader, a Dataset, a folder with one subfolder per class, or a DataModule.
        val: The same. Left out, a folder or a DataModule still holds some images back.
        criterion: The loss. Left out, cross-entropy.
        optimizer: An optimizer, or a function from parameters to one. Left out, AdamW.
        epochs: In all, counting those before a resume. Left out, 5.
        save: "best" keeps best.ckpt and last.ckpt, "every" each epoch too, and "none" nothing.
        name: The run goes to out/name/version_N. Left out, the net's name.
        out: The folder for all runs.
        resume: A run folder or checkpoint to go on from.
        lr_scheduler: A scheduler of that optimizer, or a function from an optimizer to one.
        trainer_options: The Trainer's arguments. Also batch_size and image_size for a Dataset or
            folder; labels, label_column, target or masks for a folder; and metrics, monitor,
            patience, tta, pictures, compile and cuda_graph.
    """

    def take(names: Any) -> dict[str, Any]:
        return {name: trainer_options.pop(name) for name in names if name in trainer_options}

    options, sizes = take(f.name for f in fields(Options)), take(given.DATA_OPTIONS)
    metrics = trainer_options.pop("metrics", None)
    require("lr" not in trainer_options, "Set the rate with optimizer=AdamW(net.parameters(), lr).")
    unknown = ", ".join(trainer_options.keys() - inspect.signature(Trainer).parameters)
    remedy = "A scheduler is lr_scheduler=."
    require(not unknown, f"Neither fit nor Lightning's Trainer takes {unknown}. {remedy}")
    plain = take([k for k, v in trainer_options.items() if isinstance(v, str | int | float)])
    name = name or (net.split("/")[-1] if isinstance(net, str) else type(net).__name__)
    if epochs is None and not (given.is_own(net) and "max_steps" in plain):
        epochs = 5
    trainer = {"max_epochs": epochs, "default_root_dir": str(out)} | plain

    with quiet_libraries():
        saved = runs.open_run(Path(resume), to_resume=True)[0] if resume else None
        data, data_settings = given.training_data(net, train, val, sizes, saved)
        layer, spec = given.model_settings(net, data)
        if saved and isinstance(net, str):  # as the run had them, whatever the recipe says now
            layer = {"net": {"init_args": {"backbone": net}}, "model": {"init_args": {}}}
        if optimizer and layer["model"]:  # the caller's rate stays as they set it
            layer["model"]["init_args"]["schedule"], layer["optimizer"] = "constant", None
        layer |= {"data": data_settings, "trainer": trainer, "name": name, "save": save, **options}
        experiment = Experiment([layer | {"seed_everything": False}], saved=saved, resuming=True)
        job = experiment.job(None if isinstance(net, str) else net, data, spec)
        job.flags, job.measured_on = job.flags | trainer_options, {}
        given.use_criterion(job, criterion)
        given.use_metrics(job, metrics)
        given.use_optimizer(job.task, optimizer, lr_scheduler)
        if isinstance(data, ImageData) and data.transform and job.spec:
            # A checkpoint cannot hold code, so `load` will ask for it.
            job.spec.own_preprocessing, job.file_transform = True, data.transforms("predict")
        elif isinstance(train, Dataset) and not given.is_own(net):
            job.file_transform = file_transform_of(Loaders(train=train, val=val))
        history = fitting.fit(job, lambda run: f"Go on with resume={short(run)!r}.")

        folder, job.saved = history.folder.path, None
        if save != "none" and (folder / "checkpoints").exists():
            job.saved = runs.open_run(folder)[0]
            job.saved.load_into(job.task)
        job.task.eval()
        job.flags["callbacks"] = None  # they were for training
        say(f"\nRun folder: {short(folder)}")
    return Run(folder, as_columns(history.rows), [job])


def load(
    run: str | Path,
    net: nn.Module | None = None,
    transform: Callable | None = None,
    criterion: Callable | None = None,
) -> Run:
    """Open a run folder, a crossval folder or a checkpoint.

    Args:
        run: Its path.
        net: For a net or LightningModule of your own: a new one, which gets the saved weights.
        transform: If your own code prepared the training images: the same, from a PIL image.
        criterion: If you trained with your own loss: the same, for test/loss.
    """
    with quiet_libraries():
        checkpoints = runs.open_run(Path(run))
        require(net is None or len(checkpoints) == 1, "A net takes the weights of only one fold.")
        layer: dict[str, Any] = {"seed_everything": False}
        if net is not None:  # the class that it replaces is then not imported
            layer["net"] = None
        if isinstance(net, LightningModule):
            layer["model"] = None
        jobs = [Experiment([layer], saved=saved).job(net) for saved in checkpoints]
    for job in jobs:
        given.use_criterion(job, criterion)
        job.file_transform = as_list(transform)
        job.task.eval()
    first = checkpoints[0]
    last = first.run and first.run / "checkpoints" / "last.ckpt"
    rows = (runs.open_run(last)[0] if last and last.exists() else first).history["rows"]
    folder = Path(run) if Path(run).is_dir() else first.run or first.path.parent
    return Run(folder, as_columns(rows), jobs)


def audit(
    data: Any,
    test: str | Path | None = None,
    output: str | Path | None = None,
    backbone: str | None = None,
    **options: Any,
) -> Audit:
    """Find duplicates, wrong labels, outliers and unusable images.

    Args:
        data: A folder, a Dataset, or one of the template's DataModules.
        test: A folder of test images without labels, to check against the others too.
        output: The folder for audit.csv and the contact sheets. Left out, runs/audit/version_N.
        backbone: The timm model whose features judge the images. Left out, DINOv2.
        options: For a folder: labels, label_column, target, masks and the like.
    """
    with quiet_libraries():
        data = given.training_data(None, data, None, options, None)[0]
        net = {"backbone": backbone} if backbone else {}
        test_folder, place = (Path(each) if each else None for each in (test, output))
        return audit_of(data, net, test_folder, place, Path("runs"))


def as_columns(rows: list[dict[str, float]]) -> dict[str, list[float]]:
    names = {name: None for row in rows for name in row}
    return {name: [row.get(name, math.nan) for row in rows] for name in names}
