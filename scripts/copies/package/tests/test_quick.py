"""The default recipe, for a few steps on made-up photos."""

import csv
import json
from pathlib import Path

from PIL import Image

from project.cli import main
from project.engine import recipes


def test_it_trains_and_predicts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for colour in ("red", "blue"):
        Path("pics", colour).mkdir(parents=True)
        for number in range(10):
            Image.new("RGB", (32 + number, 32), colour).save(f"pics/{colour}/{number}.png")
    recipe = str(recipes.read_recipe(recipes.DEFAULT))
    flags = "--data.root pics --data.image_size 32 --data.batch_size 4"
    flags += " --data.val_fraction 0.2 --trainer.max_epochs 8 --name quick"
    if "backbone" in recipe:
        flags += " --net.backbone test_resnet --net.pretrained false"
    if "solve" in recipe:  # or the loss would have fallen before the first epoch
        flags += " --net.solve false"
    if "Masked" in recipe:
        for path in list(Path("pics").glob("*/*.png")):
            mask = Image.open(path).convert("L")
            mask.save(path.with_name(f"{path.stem}_mask.png"))
    else:
        flags = "--data Photos " + flags
    main(["fit", *flags.split()])

    run = Path("runs/quick/version_0")
    with open(run / "metrics.csv") as file:
        losses = [float(row["train/loss"]) for row in csv.DictReader(file)]
    assert losses[-1] < losses[0]
    assert "val/loss" in json.loads((run / "results.json").read_text())
    main(["predict", "--input", "pics/red/0.png"])
    assert list(run.glob("predictions*"))
