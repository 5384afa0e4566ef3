from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import make_image, refusal, results, run_cli
from PIL import Image

from project.engine.protocols import Batch, Spec
from project.nets.unet import UNet
from project.tasks.colorize import Colorize

FIT = "fit --config colorize --data UnlabelledPhotos --data.root pics --data.image_size 16"


def test_psnr_is_over_all_pixels():
    net = UNet()
    torch.nn.init.zeros_(net.head.weight), torch.nn.init.zeros_(net.head.bias)  # it leaves grey
    task = Colorize(net=net, spec=Spec([], [], [3, 8, 8], 8, 3, False)).eval()
    images = torch.zeros(2, 3, 8, 8)
    images[0, 0] = 1  # one red image, one black
    error = (0.701**2 + 2 * 0.299**2) / 3 / 2
    with torch.no_grad():
        scores = task.score(Batch(images, None))
    assert task.metrics(scores)["psnr"] == pytest.approx(-10 * np.log10(error))


def test_it_learns_from_unlabelled_photos_and_writes_them_at_full_size():
    for number in range(20):
        make_image(f"pics/{number}.jpg", "orange")
    run_cli(f"{FIT} --data.batch_size 4 --trainer.max_epochs 20 --net.widths [8,8]")
    run = Path("runs/colorize/version_0")
    assert results(run)["val/psnr"] > 20
    assert {path.stem for path in run.glob("report/*")} == {"loss", "psnr", "samples"}

    Path("old/inner").mkdir(parents=True)
    for name in ("a.jpg", "a.png", "inner/b.png"):
        Image.new("L", (75, 41), 173).save(f"old/{name}")
    run_cli("predict --input old --output new")
    assert len(list(Path("new").rglob("*.png"))) == 3
    coloured = np.asarray(Image.open("new/inner/b.png"))
    assert coloured.shape == (41, 75, 3)
    assert coloured.mean((0, 1)) == pytest.approx([255, 165, 0], abs=40)
    assert "overwritten" in refusal("predict --input old/inner/b.png --output old/inner")
    assert "features.png" in run_cli("inspect")
