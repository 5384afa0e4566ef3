import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import refusal, run_cli

from project import load
from project.commands.export import Inference
from project.data.digits import Digits


def test_one_file_that_predicts_as_the_checkpoint_does(digits_run):
    run_cli("export --output out/model.onnx")
    assert [path.name for path in Path("out").iterdir()] == ["model.onnx"]
    assert sys.prefix.encode() not in Path("out/model.onnx").read_bytes()
    session = onnxruntime.InferenceSession("out/model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert (json.loads(metadata["classes"]), metadata["image_size"]) == (list("0123456789"), "28")
    images = Digits().sample("test", 7).images
    expected = [list(p.probabilities.values()) for p in load(digits_run).predict(images)]
    np.testing.assert_allclose(
        session.run(None, {"images": images.numpy()})[0], expected, atol=0.03
    )


def test_a_file_that_disagrees_is_not_kept(digits_run, monkeypatch):
    def differs(self, images):
        return self.task.infer(images) + (0 if torch.compiler.is_exporting() else 0.1)

    monkeypatch.setattr(Inference, "forward", differs)
    assert "differs" in refusal("export")
    assert not Path("model.onnx").exists()


@pytest.mark.slow
def test_a_backbone(photos_run):
    run_cli("export --tta true")
    session = onnxruntime.InferenceSession("model.onnx")
    red = np.zeros((1, 3, 32, 32), np.float32)
    red[:, 0] = 1
    assert session.run(None, {"images": red})[0].argmax() == 2


def test_a_missing_extra_gives_an_install_command(digits_run, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install 'onnx>=" in refusal("export")
