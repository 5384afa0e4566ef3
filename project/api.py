"""Training from Python. It builds the same Job as the command line does."""

import base64
import html
import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

from torch import nn
from torch.optim import Optimizer

from project.config import given
from project.config.experiment import Experiment
from project.console import quiet_libraries, say, short
from project.data.inputs import as_sources
from project.data.transforms import as_list
from project.errors import require
from project.training import evaluation, fitting, runs
from project.training.job import Job
from project.training.options import Options


@dataclass(repr=False)
class Run:
    """A trained model and its folder."""

    dir: Path
    history: dict[str, list[float]]  # such as history["val/acc"], with one value for each epoch
    jobs: list[Job]  # several, for a crossval

    @property
    def net(self) -> nn.Module:
        return self.jobs[0].task.net

    def test(self, data: Any = None) -> dict[str, float]:
        """Score a DataLoader, Dataset, folder or DataModule; left out, the run's own test set."""
        require(len(self.jobs) == 1, "This is a crossval. Load one of its folds to test it.")
        job = self.jobs[0]
        with quiet_libraries():
            if data is not None:
                job = replace(job, data=given.test_data(data, job.data))
            return evaluation.evaluate(job, "test", self.dir)[0]

    def predict(self, images: Any) -> list[Any]:
        """One result for each path, PIL image or array. A folder stands for the images in it."""
        with quiet_libraries():
            sources = as_sources(images)
            return list(evaluation.predict(self.jobs, sources)) if sources else []

    def __repr__(self) -> str:
        return f"Run({short(self.dir)!r})"

    def _repr_html_(self) -> str:
        """A notebook shows the curves."""
        paths = [self.dir / "report" / f"{name}.png" for name in ("loss", "accuracy", "psnr")]
        encoded = [base64.b64encode(path.read_bytes()).decode() for path in paths if path.exists()]
        images = "".join(f'<img width="420" src="data:image/png;base64,{png}">' for png in encoded)
        return f"<p>{html.escape(repr(self))}</p>{images}"


def fit(
    net: nn.Module | str,
    train: Any,
    val: Any = None,
    criterion: Callable | None = None,
    optimizer: Optimizer | Callable | None = None,
    epochs: int = 5,
    save: Literal["best", "every", "none"] | int = "best",
    name: str | None = None,
    out: str | Path = "runs",
    resume: str | Path | None = None,
    **trainer_options: Any,
) -> Run:
    """Train a net in place, and leave it with its best weights.

    Args:
        net: Any nn.Module, or the name of a timm model, which gets a new head on a frozen body.
        train: A DataLoader, a Dataset, a folder with one subfolder per class, or a DataModule.
        val: The same. Left out, a folder or a DataModule still holds some images back.
        criterion: The loss. Left out, cross-entropy.
        optimizer: An optimizer, or a function from parameters to one. Left out, AdamW.
        epochs: In all, counting those before a resume.
        save: "best" keeps best.ckpt and last.ckpt, "every" each epoch too, and "none" nothing.
        name: The run goes to out/name/version_N. Left out, the net's name.
        out: The folder for all runs.
        resume: A run folder or checkpoint to go on from.
        trainer_options: The Trainer's arguments. Also batch_size and image_size for a Dataset or
            folder, and monitor, patience, tta, pictures, compile and cuda_graph.
    """
    options = {
        f.name: trainer_options.pop(f.name) for f in fields(Options) if f.name in trainer_options
    }
    sizes = {
        k: trainer_options.pop(k) for k in ("batch_size", "image_size") if k in trainer_options
    }
    require("lr" not in trainer_options, "Set the rate with optimizer=AdamW(net.parameters(), lr).")
    plain = {k: v for k, v in trainer_options.items() if isinstance(v, str | int | float)}
    name = name or (net.split("/")[-1] if isinstance(net, str) else type(net).__name__)
    trainer = {"max_epochs": epochs, "default_root_dir": str(out)} | plain

    with quiet_libraries():
        saved = runs.open_run(Path(resume), to_resume=True)[0] if resume else None
        data, data_settings = given.training_data(train, val, sizes, saved)
        layer = given.model_settings(net, data, own_optimizer=optimizer is not None)
        layer |= {"data": data_settings, "trainer": trainer, "name": name, "save": save, **options}
        experiment = Experiment([layer], saved=saved, resuming=True)
        job = experiment.job(net if isinstance(net, nn.Module) else None, data)
        job.flags |= {k: v for k, v in trainer_options.items() if k not in plain}
        job.use_criterion(criterion)
        if optimizer:
            job.task.optimizer = given.optimizer_factory(optimizer, job.task.net)
        history = fitting.fit(job, lambda run: f"Go on with resume={short(run)!r}.")

        folder = history.folder.path
        job.saved = None
        if save != "none" and (folder / "checkpoints").exists():
            job.saved = runs.open_run(folder)[0]
            job.saved.load_into(job.task.net)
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
        net: For a net of your own: a new one of the same kind, which gets the saved weights.
        transform: If your own code prepared the training images: the same, from a PIL image.
        criterion: If you trained with your own loss: the same, for test/loss.
    """
    with quiet_libraries():
        checkpoints = runs.open_run(Path(run))
        require(
            net is None or len(checkpoints) == 1, "A net can take the weights of only one fold."
        )
        for saved in checkpoints if net is not None else []:
            saved.content["config"]["net"] = None  # so its class need not be trusted or imported
        jobs = [
            Experiment([{"seed_everything": False}], saved=saved).job(net) for saved in checkpoints
        ]
    for job in jobs:
        job.use_criterion(criterion)
        job.data.file_transform = as_list(transform) or job.data.file_transform
        job.task.eval()
    first = checkpoints[0]
    last = first.run and first.run / "checkpoints" / "last.ckpt"
    rows = runs.open_run(last)[0].rows if last and last.exists() else first.rows
    folder = Path(run) if Path(run).is_dir() else first.run or first.path.parent
    return Run(folder, as_columns(rows), jobs)


def as_columns(rows: list[dict[str, float]]) -> dict[str, list[float]]:
    names = {name: None for row in rows for name in row}
    return {name: [row.get(name, math.nan) for row in rows] for name in names}
