"""The forms in which images and labels come."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow
import pytest
from helpers import TINY, make_classes, make_image, refusal, run_cli, table
from PIL import Image
from pyarrow import parquet
from tasks import lines, make_pixel_table
from test_tables import EXPECTED, labels_in, read

from project.data.photos import Photos
from project.data.pixels import Pixels
from project.errors import UserError
from project.files.labels import read_names

FILES = [f"{n}.jpg" for n in range(30)]


def column(title, cells, **how):
    rows = "".join(f'{n}.jpg,"{cell}"\n' for n, cell in enumerate(cells))
    labels = labels_in(f"file,{title}\n{rows}", FILES, **how)
    return labels.target, list(labels.values.values())


@pytest.mark.parametrize("joined", ["{} {}", "{},{}", "{}, {}", "{}|{}", "{};{}", "['{}', '{}']"])
@pytest.mark.parametrize("names", ["abc", "178"])
def test_tags_in_one_cell(joined, names):
    a, b, c = names
    cells = [a, b, c, joined.format(a, b), joined.format(b, c), ""]
    how = {"target": "classes"} if (joined, names) == ("{},{}", "178") else {}
    assert column("tags", cells, **how) == ("classes", [[a], [b], [c], [a, b], [b, c], []])


def test_tags_in_columns_or_in_rows():
    tags = {"1.jpg": ["cat", "dog"], "2.jpg": ["dog"], "3.jpg": []}
    assert read("id,cat,dog\n1,1,1\n2,0,1\n3,0,0\n") == tags
    assert read("id,tag\n1,cat\n2,dog\n1,dog\n3,\n", target="classes") == tags


@pytest.mark.parametrize(
    ("title", "cells", "target"),
    [
        ("y", [n / 7 for n in range(30)], "number"),
        ("y", [f"{n},25" for n in range(30)], "number"),
        ("Pawpularity", range(1, 31), "number"),
        ("age", range(0, 90, 3), "number"),
        ("age", [f"{n:02}" for n in range(1, 60, 2)], "number"),
        ("severity", [0, 1, 2, 4], "grade"),
        ("diagnosis", [0, 1, 2, 4], "class"),
        ("image_class", range(0, 90, 3), "class"),
        ("model", ["golden retriever", "retriever", "007"], "class"),
    ],
)
def test_what_a_column_plainly_is(title, cells, target):
    assert column(title, cells)[0] == target


@pytest.mark.parametrize(
    ("title", "cells"),
    [
        ("y", ["cat;indoor", "dog;outdoor", "cat;outdoor", "dog;indoor"]),
        ("labels", ["scab", "rust", "scab complex", "rust complex"]),
        ("lipid", range(0, 90, 3)),
    ],
)
def test_a_column_that_could_be_two_things_is_asked_about(title, cells):
    with pytest.raises(UserError, match=r"--data\.target \w+ or --data\.target"):
        column(title, cells)


def test_numbers_as_people_write_them():
    assert column("y", ["1,5", "-2e3", " 7 ", "+.5"], target="number")[1] == [
        {"y": x} for x in (1.5, -2000, 7, 0.5)
    ]
    with pytest.raises(UserError, match=r"row 2: 0.jpg has 1,250, whose comma"):
        column("y", ["1,250", "900"], target="number")
    with pytest.raises(UserError, match=r"(?s)row 30: 28.jpg has no number: old.*row 31.*NA"):
        column("y", [*(n / 7 for n in range(28)), "old", "NA"])
    with pytest.raises(UserError, match=r"row 3: 1.jpg has no whole number"):
        column("y", [1, 2.5], target="grade")
    with pytest.raises(UserError, match=r"target classes or --data.target number"):
        column("y", [1, 2, 3, "1,2", "2,3"])


def test_spreadsheets_json_parquet_and_lists():
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in [("Title",), (), ("id", "label"), (1, "cat"), (2, "dog"), (3, "cat")]:
        sheet.append(row)
    book.save("t.xlsx")
    objects = [{"file_name": name, "label": label} for name, label in EXPECTED.items()]
    parquet.write_table(pyarrow.Table.from_pylist(objects), "t.parquet")
    lines("t.jsonl", map(json.dumps, objects))
    lines("t.json", [json.dumps(EXPECTED)])
    lines("t.txt", [f"train/{name}  {label}" for name, label in EXPECTED.items()])
    for ending in ("xlsx", "parquet", "jsonl", "json", "txt"):
        assert read(None, table=f"t.{ending}") == EXPECTED
    assert read("my cat.jpg sea lion\n", ["my cat.jpg"]) == {"my cat.jpg": "sea lion"}
    book.copy_worksheet(sheet)
    book.save("t.xlsx")
    with pytest.raises(UserError, match="2 sheets"):
        read(None, table="t.xlsx")
    for names in ({"0": "cat", "1": "dog"}, {"dog": 1, "cat": 0}, ["cat", "dog"]):
        lines("names.json", [json.dumps(names)])
        assert read_names(Path("names.json"), ["0", "1"]) == ["cat", "dog"]


def counts(root, **options):
    found = Photos(root, image_size=8, **options).found
    return {
        split: dict(zip(each.labels, each.kind.summary(each.targets[each.ids]), strict=True))
        for split, each in found.items()
    }


def test_a_zip_file_stands_for_a_folder_at_any_depth():
    make_classes("task/train", {"red": 3, "青": 2})
    expected = counts("task/train")
    shutil.make_archive("task/train", "zip", "task", "train")
    shutil.rmtree("task/train")
    lines("task/train.csv", ["red/0.png,a", "青/1.png,b"])
    shutil.make_archive("all", "zip", "task")
    assert counts("task/train.zip") == counts("all.zip/train.zip") == expected
    assert counts("task/train.zip/train") == expected
    assert counts("all.zip/train.zip", labels="all.zip/train.csv") == {"train": {"a": 1, "b": 1}}


def test_predictions_name_the_archive_and_never_replace_it(photos_run):
    shutil.make_archive("new", "zip", "pics/red")
    run_cli("predict --input new.zip --output out.csv")
    assert table("out.csv")[1][:2] == [str(Path("new.zip/0.png")), "red"]
    assert "would be overwritten" in refusal("predict --input new.zip/0.png --output new.zip")


def test_broken_archives_are_named_and_nothing_is_written(tmp_path):
    content = make_image("a.png").read_bytes()
    with zipfile.ZipFile("leaves.zip", "w") as archive:
        for name in ("a/0.png", "../../out.png", f"{tmp_path}/out.png", "a\\..\\..\\out.png"):
            archive.writestr(name, content)
    with zipfile.ZipFile("huge.zip", "w") as archive:
        archive.writestr("a/0.png", content)
        archive.infolist()[0].file_size = 10**11
    with zipfile.ZipFile("good.zip", "w") as archive:
        archive.writestr("a/0.png", content)
    whole = Path("good.zip").read_bytes()
    Path("cut.zip").write_bytes(whole[:-40])
    Path("damaged.zip").write_bytes(whole[:100] + b"?" * 8 + whole[108:])
    causes = {"leaves": "../../out.png", "huge": "100.0 GB", "cut": "cut off", "damaged": "a/0.png"}
    for name, cause in causes.items():
        message = refusal(f"fit {TINY} --data.root {name}.zip")
        assert f"{name}.zip" in message and cause in message
    assert [path.name for path in tmp_path.rglob("*.png")] == ["a.png"]


def test_labels_in_names():
    for n in range(6):
        make_image(f"flat/{['Maine_Coon', 'pug'][n % 2]}_{n}.jpg")
    assert "--data.label_pattern" in refusal(f"fit {TINY} --data.root flat")
    assert counts("flat", label_pattern=r"(.+)_\d+") == {"train": {"Maine_Coon": 3, "pug": 3}}
    make_image("flat/7.jpg")
    assert "7.jpg" in refusal(f"fit {TINY} --data.root flat --data.label_pattern '([a-z]+)'")
    assert "pug_1.jpg" in refusal(f"fit {TINY} --data.root flat --data.label_pattern '([A-Z])'")


def test_a_table_in_each_split_and_a_column_that_no_image_has():
    for split, count in (("train", 8), ("valid", 2)):
        for n in range(count):
            make_image(f"set/{split}/a{n}.jpg", ["red", "blue"][n % 2])
        rows = [f"a{n}.jpg, {1 - n % 2}, {n % 2}, 0" for n in range(count)]
        lines(f"set/{split}/_classes.csv", ["filename, red, blue, UNK", *rows])
    assert counts("set") == {"train": {"blue": 4, "red": 4}, "val": {"blue": 1, "red": 1}}
    run_cli(f"fit {TINY} --data.root set")
    run_cli("predict --input set/valid --sample set/valid/_classes.csv --output out.csv")
    _, red, blue, unknown = table("out.csv")[1]
    assert float(red) > float(blue) > float(unknown) == 0


def test_a_folder_inside_itself():
    for split in ("seg_train", "seg_test"):
        make_classes(f"set/set/{split}/{split}", {"red": 2, "blue": 1})
    assert counts("set") == {split: {"blue": 1, "red": 2} for split in ("train", "test")}


def test_images_inside_parquet_files():
    about = {"info": {"features": {"label": {"names": ["red", "blue"], "_type": "ClassLabel"}}}}
    Path("set/data").mkdir(parents=True)
    for name, labels in (
        ("train-0", [0, 1]),
        ("train-1", [1]),
        ("validation-0", [0]),
        ("test-0", [-1]),
    ):
        rows = []
        for label in labels:
            Image.new("RGB", (9, 9), ["red", "blue"][label]).save(file := io.BytesIO(), "png")
            rows.append(
                {"image": {"bytes": file.getvalue(), "path": "../same.png"}, "label": label}
            )
        content = pyarrow.Table.from_pylist(rows).replace_schema_metadata(
            {"huggingface": json.dumps(about)}
        )
        parquet.write_table(content, f"set/data/{name}.parquet")
    assert counts("set") == {"train": {"blue": 2, "red": 1}, "val": {"blue": 0, "red": 1}}
    run_cli(f"fit {TINY} --data.root set")
    make_classes("new", {"red": 1, "blue": 1})
    for example, expected in (("0", ["0", "1"]), ("blue", ["red", "blue"])):
        lines("sample.csv", ["id,label", f"red/0.png,{example}", f"blue/0.png,{example}"])
        run_cli("predict --input new --sample sample.csv --output out.csv")
        assert [row[1] for row in table("out.csv")[1:]] == expected
    rows = [{"image_id": n, "image": file.getvalue(), "label": f"c{n}"} for n in (2, 0, 1)]
    parquet.write_table(pyarrow.Table.from_pylist(rows), "ids.parquet")
    found = Photos("ids.parquet", image_size=8).found["train"]
    assert (found.names, found.targets.tolist()) == (["0.png", "1.png", "2.png"], [0, 1, 2])
    Path("cut.parquet").write_bytes(Path("set/data/train-0.parquet").read_bytes()[:-9])
    assert "cut.parquet is cut off" in refusal(f"fit {TINY} --data.root cut.parquet")


@pytest.mark.parametrize("first", [0, 1])
def test_from_a_table_of_pixels_to_a_submission(first):
    make_pixel_table("train.csv")
    make_pixel_table("test.csv", 7, 100, labelled=False)
    lines("sample.csv", ["ImageId,Label", *(f"{n + first},0" for n in reversed(range(7)))])
    flags = "--net.widths [16] --data.batch_size 10 --pictures false --trainer.max_epochs 15"
    run_cli(f"fit --config pixels --data.root train.csv {flags}")
    run_cli("predict --input test.csv --sample sample.csv --output out.csv")
    assert table("out.csv")[:0:-1] == [[str(n + first), str((100 + n) % 3)] for n in range(7)]
    assert "test/acc           1.0" in run_cli("test --input train.csv")
    assert "not in --labels" in refusal("test --input test.csv --labels sample.csv")
    assert "each of the 60 rows" in refusal("predict --input train.csv --sample sample.csv")


def test_the_forms_of_a_table_of_pixels():
    ramp = np.add.outer(np.arange(10), 9 * np.arange(10))[..., None] + [0, 70, 140]
    titles = ",".join(f"p{n}" for n in range(100))

    def cells(image, separator=","):
        return separator.join(map(str, image.ravel().tolist()))

    grey, as_text = ramp[..., :1], sorted(range(100), key=str)
    shuffled = ",".join(f"p{n}" for n in as_text)
    forms = [
        (grey, f"label,{shuffled}", f"{{n}},{cells(grey.ravel()[as_text])}"),
        (grey, f"Digits{',' * 100}\nlabel,{titles}", f"{{n}},{cells(grey)}"),
        (grey, f"id,{titles},label", f"x{{n}},{cells(grey)},{{n}}"),
        (grey, f"label;{titles.replace(',', ';')}", f"{{n}};{cells(grey, ';')}"),
        (grey, f",label,{titles}", f"{{n}},{{n}},{cells(grey / 255)}"),
        (grey, "", f"{{n}},{cells(grey)}"),
        (grey, "emotion,pixels,Usage", f'{{n}},"{cells(grey, " ")}",Training'),
        (ramp, "", f"{{n}},{cells(ramp)}"),
        (ramp, "", f"{{n}},{cells(ramp.transpose(2, 0, 1))}"),
    ]
    for image, header, row in forms:
        lines("t.csv", [header, row.format(n=0), "", row.format(n=1)])
        found = Pixels(Path("t.csv")).found["train"]
        assert np.array_equal(found.source[1], image), header
        assert (found.labels, found.targets.tolist()) == (["0", "1"], [0, 1])
    for bad in (f"1,{cells(grey)}"[:-30], f"1,{cells(grey)}".replace(",9,", ",x,")):
        lines("t.csv", [f"label,{titles}", *[f"0,{cells(grey)}"] * 2, bad])
        with pytest.raises(UserError, match=r"t\.csv.*row \d"):
            Pixels(Path("t.csv")).read("train")
    lines("t.csv", [f"0,{cells(grey[:8])}", f"1,{cells(grey[:8])}"])
    assert np.array_equal(Pixels(Path("t.csv"), "8x10").found["train"].source[0], grey[:8])


@pytest.mark.parametrize("folder", ["set", "set/train"])
def test_class_folders_win_over_a_table_that_lies_beside_them(folder):
    make_classes(folder, {"red": 2, "blue": 1})
    lines("set/metadata.csv", ["file,camera", "red/0.png,a", "blue/0.png,b"])
    assert counts("set") == {"train": {"blue": 1, "red": 2}}
