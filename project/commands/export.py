"""Write a trained model as one ONNX file."""

import contextlib
import json
import logging
import warnings
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from project.commands._inference import as_image_task, only_one, prepared, read_by
from project.console import import_extra, say, short
from project.engine.experiment import Experiment
from project.engine.job import Job
from project.errors import require
from project.files.disk import require_writable, write


class Inference(nn.Module):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.task, self.prepare = job.task, partial(prepared, job)

    def forward(self, images: Tensor) -> Tensor:
        return self.task.infer(self.prepare(images))


def export(trained: list[Experiment], output: Path = Path("model.onnx")) -> None:
    """Write a trained model as one ONNX file, after checking it against the checkpoint.

    Args:
        output: The file to write.
    """
    write_onnx(only_one(trained), output)


def write_onnx(job: Job, output: Path) -> None:
    import_extra("onnxscript", "onnx")
    onnx, runtime = import_extra("onnx", "onnx"), import_extra("onnxruntime", "onnx")
    job = as_image_task(job)
    task, spec = job.task, job.task.spec
    require_writable([output], read_by([job]))
    task.care.try_out(task.cpu(), fastest=False)
    model = Inference(job).eval()

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(None):
        program = torch.onnx.export(
            model,
            (torch.rand(2, *spec.shape),),
            input_names=["images"],
            output_names=["output"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
        )
    assert program
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this computer
    metadata: dict = {"classes": spec.classes, "labels": spec.labels, "target": spec.target}
    height, width = spec.shape[1:]
    metadata |= {"image_size": height if height == width else [height, width]}
    metadata |= {"white_16_bit": spec.white}
    metadata |= {name: value.tolist() for name, value in task.named_buffers(recurse=False)}
    onnx.helper.set_model_props(
        proto, {k: json.dumps(v, ensure_ascii=False) for k, v in metadata.items()}
    )
    content = proto.SerializeToString()

    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    for count in (1, 5):
        images = torch.rand(count, *spec.shape)
        with torch.no_grad():
            expected = model(images)
        actual = torch.from_numpy(session.run(None, {"images": images.numpy()})[0])
        gap = float((actual - expected).abs().max())
        spread = float(expected.abs().max()) if spec.target == "number" else 0  # of any scale
        agrees = torch.allclose(actual, expected, rtol=1e-3, atol=max(1e-4, 1e-3 * spread))
        require(
            agrees, f"The ONNX model differs from the checkpoint by {gap:.2g}, so it is not kept."
        )
    write(output, content)
    say(f"Wrote {short(output)} ({len(content) / 1e6:.3g} MB), within {gap:.0e} of the checkpoint")
    own = spec.own_preprocessing or (job.config["data"] or {}).get("init_args", {}).get("transform")
    values = "as your own transform leaves them" if own else "from 0 to 1"
    say(f"Input: images, float32 [batch, {', '.join(map(str, spec.shape))}], {values}")
