import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import TINY, make_classes, make_image, refusal, results, run_cli, table
from PIL import Image

COLOURS = {"1": "red", "2": "blue", "10": "green"}


@pytest.fixture
def unseen(photos_run):
    for name, colour in COLOURS.items():
        make_image(f"new/{name}.png", colour)
    shutil.rmtree("pics")  # the checkpoint is enough


def submit(sample, flags=""):
    Path("sample.csv").write_text(sample)
    run_cli(f"predict --input new --sample sample.csv --output submit.csv {flags}")
    return Path("submit.csv").read_text()


def test_the_plain_table_and_one_image(unseen):
    run_cli("predict --input new")
    header, *rows = table("runs/photos/version_0/predictions.csv")
    assert header == ["path", "label", "blue", "green", "red"]
    assert [row[:2] for row in rows] == [[f"new/{n}.png", c] for n, c in COLOURS.items()]
    assert all(sum(map(float, row[2:])) == pytest.approx(1, abs=1e-4) for row in rows)
    assert "new/2.png  blue" in run_cli("predict --input new/2.png")


def test_submissions_take_the_samples_form(unseen):
    assert submit("1.png,0\r\n2.png,0\r\n10.png,0\r\n") == "1.png,red\n2.png,blue\n10.png,green\n"
    assert submit("Id;Kind\n10;x\n1;x\n2;x\n") == "Id;Kind\n10;green\n1;red\n2;blue\n"

    assert submit("id\n1\n2\n") == "id,label\n1,red\n2,blue\n"
    assert submit("1.png\n2.png\n") == "1.png,red\n2.png,blue\n"

    submit("id,red,green,blue\n1,0,0,0\n10,0,0,0\n2,0,0,0\n")
    header, *rows = table("submit.csv")
    assert header == ["id", "red", "green", "blue"]
    assert [max((1, 2, 3), key=lambda n: float(row[n])) for row in rows] == [1, 2, 3]

    submit("id,p\n1,0.5\n10,0.5\n2,0.5\n", "--probability_of green")
    chances = [float(row[1]) for row in table("submit.csv")[1:]]
    assert chances == pytest.approx([float(row[2]) for row in rows])


def test_bad_samples_and_images_leave_no_file(unseen):
    causes = {
        "1.png,0\n5.png,0\n": "row 2: 5.png has no image",
        "id,p\n1,0.5\n2,0.5\n": "--probability_of",
        "id,score\n1,0.0\n2,0.0\n": "--probability_of",
        "id;score\n1;0,5\n2;0,5\n": "--probability_of",
        "id,red,pink\n1,0,0\n": "blue, green, red",
        "1,0,0,0\n2,0,0,0\n": "must name each",
    }
    command = "predict --input new --sample sample.csv --output submit.csv"
    for sample, cause in causes.items():
        Path("sample.csv").write_text(sample)
        assert cause in refusal(command)
    Path("new/bad.png").touch()
    assert "bad.png" in refusal("predict --input new --output submit.csv")
    assert not Path("submit.csv").exists()


def test_a_signate_task_shows_names_and_submits_numbers():
    rows = [
        f"{make_image(f'train/t{n}.jpg', ['red', 'blue'][n % 2]).name}\t{n % 2}" for n in range(12)
    ]
    Path("master.tsv").write_text("\n".join(["file_name\tlabel_id", *rows]))
    Path("names.tsv").write_text("label_id\tlabel_name\n0\t赤\n1\t青\n", "utf-8")
    out = run_cli(
        f"fit {TINY} --data.root train --data.labels master.tsv --data.label_names names.tsv"
    )
    assert "赤" in out
    assert " predict " in out
    assert " test " not in out
    assert "val/auroc" in results("runs/photos/version_0")
    make_image("new/1.jpg", "blue")
    make_image("new/2.jpg", "red")
    assert submit("1.jpg,0\n2.jpg,0\n") == "1.jpg,1\n2.jpg,0\n"
    assert submit("1.jpg,赤\n2.jpg,赤\n") == "1.jpg,青\n2.jpg,赤\n"


def test_no_cell_runs_as_a_formula():
    make_classes("pics", {"=cmd": 2, "@sum": 2, "-1": 2})
    run_cli(f"fit {TINY} --data.root pics --trainer.max_epochs 1")
    make_image("+x.png")
    run_cli("predict --input +x.png --output out.csv")
    header, row = table("out.csv")
    assert header[2:] == ["-1", "'=cmd", "'@sum"]
    assert row[0] == "'+x.png"
    assert row[1] in header


def probabilities(flags):
    run_cli(f"predict --input new --output out.csv {flags}")
    return torch.tensor([[float(cell) for cell in row[2:]] for row in table("out.csv")[1:]])


def test_checkpoints_are_averaged(photos_run):
    make_classes("new", {"orange": 2})
    run_cli(f"fit {TINY} --data.root pics --data.image_size 40 --seed_everything 1")
    first, second = (probabilities(f"--ckpt_path runs/photos/version_{n}") for n in (0, 1))
    both = probabilities("--ckpt_path runs/photos/version_0 runs/photos/version_1")
    assert not torch.allclose(first, second, atol=1e-3)
    torch.testing.assert_close(both, (first + second) / 2, atol=1e-5, rtol=0)


def test_with_tta_a_photo_and_its_mirror_image_agree(photos_run):
    image = Image.new("RGB", (32, 32), "red")
    image.paste("blue", (0, 0, 12, 32))
    Path("new").mkdir()
    image.save("new/a.png")
    image.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save("new/b.png")
    plain, averaged = probabilities(""), probabilities("--tta true")
    assert not torch.allclose(*plain, atol=1e-4)
    for each in averaged:  # the mean of the two views' logits
        torch.testing.assert_close(each, plain.log().mean(0).softmax(0), atol=1e-4, rtol=0)


def test_scoring_another_folder_but_never_the_training_images(photos_run):
    make_classes("other", {"red": 2, "green": 1})
    make_image("other/green/wrong.png", "blue")
    run_cli("test --input other")
    (path,) = photos_run.glob("results_input_*.json")
    scores = json.loads(path.read_text())
    assert (scores["test/acc/red"], scores["test/acc/green"], scores["test/acc"]) == (1, 0.5, 0.75)
    assert scores["measured_on"] == {"input": str(Path("other").resolve())}
    make_classes("task/train", {"red": 2, "green": 1})
    assert "no labelled test" in refusal("test --input task")


def test_another_image_size_takes_effect(photos_run):
    make_classes("new", {"orange": 2})
    assert not torch.allclose(probabilities(""), probabilities("--data.image_size 96"), atol=1e-3)
