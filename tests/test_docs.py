"""The examples in docs/, run as they are written."""

import re
import runpy
import shutil
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
from helpers import (
    PACKAGE,
    ROOT,
    TINY_NET,
    epoch_rows,
    make_classes,
    make_image,
    results,
    run_cli,
    table,
)
from torchvision.transforms.functional import rotate
from torchvision.utils import save_image

from project.data.digits import Digits


def follow(page, fit_flags="--pictures false"):
    """Blocks that start with a file's name are saved. Other Python and all commands are run."""
    text = (ROOT / "docs" / page).read_text("utf-8")
    for language, code in re.findall(r"```(\w*)\n(.*?)```", text, re.DOTALL):
        if named := re.match(r"# (\S+)\n", code):
            Path(named[1]).write_text(code)
        elif language == "python":
            Path("example.py").write_text(code)
            runpy.run_path("example.py")
        elif language == "bash":
            for line in code.splitlines():
                trains = line.split()[1] in ("fit", "crossval", "sweep", "audit")
                run_cli(f"{line.removeprefix(PACKAGE)} {fit_flags if trains else ''}")


def test_extending():
    follow("extending.md")
    assert results("runs/digits/version_0")["val/acc"] > 0.9
    assert results("runs/stripes/version_0")["test/acc"] > 0.95
    assert results("runs/tilt/version_0")["test/mae"] < 15  # always answering 0 gives 30
    Path("turned").mkdir()
    for number, image in enumerate(Digits().sample("test", 40).images):
        save_image(rotate(image, -45 if number < 20 else 45), f"turned/{number}.png")
    run_cli("predict --config tilt.yaml --output out.csv --input turned")
    angles = [float(row[1]) for row in table("out.csv")[1:]]
    assert np.mean(angles[:20]) < -20 and np.mean(angles[20:]) > 20


def test_lightning():
    follow("lightning.md")
    assert results("runs/LitModel/version_0")["val_loss"] < 0.8
    assert list(Path("lightning_logs").rglob("*.ckpt"))


def test_photos():
    follow("photos.md")
    assert results("runs/shapes/version_0")["val/acc"] > 0.9


def test_autograd():
    follow("autograd.md")
    boxes = re.findall(r"`(\w+Backward0)`", (ROOT / "docs/autograd.md").read_text("utf-8"))
    assert boxes == re.findall(r"\w+Backward0", Path("graph.dot").read_text())


def test_python():
    follow("python.md")
    assert results("runs/Sequential/version_0")["test/acc"] > 0.85


def test_tuning():
    follow("tuning.md")
    assert results("runs/digits/version_0")["val/acc"] > 0.9


def test_export(capsys):
    batch = Digits().sample("test", 1)
    save_image(batch.images, "image.png")
    follow("export.md")
    assert capsys.readouterr().out == f"{batch.targets.item()}\n"


def make_task(labelled_by_folder):
    colours = ["red", "blue"]
    rows = [
        f"{make_image(f'train/{n}.jpg', colours[n % 2]).name}\t{colours[n % 2]}" for n in range(20)
    ]
    Path("train_master.tsv").write_text("\n".join(rows))
    if labelled_by_folder:
        shutil.rmtree("train")
        make_classes("train", dict.fromkeys(colours, 8))
    make_image("test/a.jpg", "red"), make_image("test/b.jpg", "blue")
    Path("sample_submit.csv").write_text("b.jpg,0\na.jpg,0\n")


def test_audit():
    make_task(labelled_by_folder=False)
    follow("audit.md", f"{TINY_NET} --pictures false")
    assert table("found/audit.csv")[0] == ["path", "finding", "other", "detail"]


def test_the_metric_in_flags():
    Path("mcc.yaml").write_text(
        re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/flags.md").read_text("utf-8"))[0]
    )
    assert "Best val/mcc" in run_cli(
        "fit --config mcc.yaml --trainer.max_epochs 1 --pictures false"
    )


def test_competition():
    make_task(labelled_by_folder=False)
    follow("competition.md", f"{TINY_NET} --pictures false")
    assert table("submit.csv") == [["b.jpg", "blue"], ["a.jpg", "red"]]


@pytest.mark.slow
def test_the_notebook_submits_and_resumes():
    make_task(labelled_by_folder=True)
    for epochs in (8, 10):
        notebook = nbformat.read(ROOT / "docs/colab.ipynb", 4)
        (setup,) = [
            cell for cell in notebook.cells if "colab-only" in cell.metadata.get("tags", [])
        ]
        setup.source = f"TASK, BACKBONE, EPOCHS = Path.cwd(), 'resnet18.a1_in1k', {epochs}"
        nbclient.execute(notebook, cwd=".", timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert "Resuming at step 8" in str(outputs)
    assert "data:image/png" in str(outputs)
    assert not [output for output in outputs if output.get("name") == "stderr"]
    assert len(epoch_rows("runs/first/version_0")) == 10
    assert table("submit.csv") == [["b.jpg", "blue"], ["a.jpg", "red"]]


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
