"""Draw what a trained net sees: features, Grad-CAM, gradients and its graph."""

import shutil
import subprocess
from functools import partial
from pathlib import Path

from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from project.commands._inference import as_image_task, on_files, only_one, prepared
from project.console import say, short
from project.engine import runs
from project.engine.experiment import Experiment
from project.engine.job import Job
from project.engine.loaders import peek_into
from project.engine.nets import hold_out, loss_of
from project.engine.pictures import publish, publish_png
from project.engine.protocols import Batch, ImageSource
from project.files.disk import write
from project.files.inputs import as_sources
from project.reports import autograd, gradcam, gradients, layers, style


def inspect(trained: list[Experiment], input: Path | None = None) -> None:
    """Draw what a trained net sees: features, Grad-CAM, gradients and its autograd graph.

    Args:
        input: An image of your own. Left out, a few validation images.
    """
    job = as_image_task(only_one(trained))
    assert job.saved
    task, net, classes = job.task.eval(), job.task.net, job.task.spec.classes
    task.care.try_out(task, fastest=False)
    hold_out(task, not input)
    batch = pick_images(job, input)
    batch = batch._replace(images=prepared(job, batch.images))
    has_masks = task.spec.target == "mask"
    answer = (lambda images: foreground(task(images))) if has_masks else task
    heat, outputs = gradcam.gradcam(answer, net, batch.images)
    captions = ["all but the\nbackground" if has_masks else "\n"] * len(outputs)
    if classes and outputs.ndim == 2 and task.spec.target not in ("number", "mask"):
        confidence, predicted = task.infer(batch.images).detach().max(1)
        captions = [f"{classes[n]}\n{p:.0%}" for n, p in zip(predicted, confidence, strict=True)]
    if input and classes:  # the user's image has no label, so the loss is against the net's answer
        answers = task.infer(batch.images).detach()
        is_choice = task.spec.target not in ("number", "classes")
        batch = batch._replace(targets=answers.argmax(1) if is_choice else answers.round())
    loss = partial(loss_of, task, batch)
    graph = autograd.to_dot(loss(), dict(net.named_parameters()))
    frozen = {name for name, weight in net.named_parameters() if not weight.requires_grad}

    folder = job.saved.run or runs.new_folder(job.parent)
    write(folder / "report" / "graph.dot", graph)
    with style.applied(), SummaryWriter(folder) as writer:
        first = batch.images[:1]
        figures = {
            "features": layers.draw_features(first, layers.feature_maps(task, net, first)),
            "gradcam": gradcam.draw(batch.images, heat, captions),
            "gradients": gradients.draw(gradients.sizes(net, loss), frozen),
        }
        has_val = isinstance(job.data, ImageSource) and job.data.has("val")
        split = "your images" if input else "validation images" if has_val else "training images"
        figures = {name: style.with_split(figure, split) for name, figure in figures.items()}
        publish(figures, folder, [writer], job.saved.step)
        written = [f"{name}.png" for name in figures] + ["graph.dot"]
        if shutil.which("dot"):
            command = ["dot", "-Tpng"]
            drawn = subprocess.run(command, input=graph.encode(), capture_output=True, check=True)
            publish_png("graph", drawn.stdout, folder, [writer], job.saved.step)
            written.append("graph.png")
        else:
            say("Install Graphviz to have graph.dot drawn too.")
    say(f"Wrote {', '.join(written)} to {short(folder / 'report')}")


def foreground(logits: Tensor) -> Tensor:
    """[N, 1]: by how much other classes beat the background, over the pixels where they do."""
    return (logits[:, 1:].amax(1) - logits[:, 0]).relu().sum((1, 2))[:, None]


def pick_images(job: Job, path: Path | None) -> Batch:
    if path:
        sources = as_sources(path, job.task.spec.file_size)[:9]
        return on_files(job, sources, {}).data.sample("predict", 9)
    if isinstance(job.data, ImageSource):
        return job.data.sample("val" if job.data.has("val") else "train", 9, augmented=False)
    return peek_into(job.data).sample(9)
