import csv
import io
import unicodedata
from contextlib import nullcontext
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from project.errors import UserError
from project.files.columns import Reading
from project.files.exclusions import listed
from project.files.labels import find_labels, read_names

EXPECTED = {"1.jpg": "cat", "2.jpg": "dog", "3.jpg": "cat"}


def labels_in(content, files=EXPECTED, column=None, root="train", table="t.csv", **how):
    for name in files:
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).touch()
    if content is not None:
        Path(table).write_bytes(content if isinstance(content, bytes) else content.encode())
    return find_labels(Path(root), Path(table), None, Reading(column, **how))


def read(content, files=EXPECTED, column=None, root="train", **how):
    labels = labels_in(content, files, column, root, **how)
    trained = {path: x for path, x in labels.values.items() if labels.splits.get(path) != "val"}
    return {path.relative_to(root).as_posix(): label for path, label in trained.items()}


@pytest.mark.parametrize(
    "text",
    [
        "id,label\n1.jpg,cat\n2.jpg,dog\n3.jpg,cat",
        "1.jpg\tcat\r\n2.jpg\tdog\r\n3.jpg\tcat\r\n",
        'Labels, final\n\n"id";"label"\n;\n 1 ; cat \n"2";"dog"\n\n3;cat\n',
        "My labels\n1,cat\n2,dog\n3,cat\n",
        "label,path\ncat,train/1.jpg\ndog,images\\train\\2.JPG\ncat,./3.jpg\n",
        ",id,label\n0,3,cat\n1,1,cat\n2,2,dog\n",
        "id,file,label\n1,1.jpg,cat\n2,2.jpg,dog\n3,3.jpg,cat\n",
        "id,label,,\n1,cat,,\n2,dog,,\n3,cat,,\n1,cat,,\n",
        "id,cat,dog\n1,1,0\n2,0,1\n3,1,0\n",
        "id,cat,dog\n1,1.0,0.0\n2,0.0,1.0\n3,1.0,0.0\n",
        "1,cat\0\n2,dog\n3,cat\n",
        "Image,Id\n1.jpg,cat\n2.jpg,dog\n3.jpg,cat\n",
    ],
)
def test_ordinary_forms(text):
    assert read(text) == EXPECTED


def test_ids_are_strings():
    expected = {"007.jpg": "a", "7.jpg": "b", "1e3.jpg": "NA"}
    assert read("id,label\n007,a\n7,b\n1e3,NA\n", expected, target="class") == expected


def test_numeric_labels_are_not_taken_for_ids():
    assert read("label,id\n1,3\n1,2\n2,1\n") == {"1.jpg": "2", "2.jpg": "1", "3.jpg": "1"}


def test_one_hot_classes_may_be_numbers():
    assert read("id,0,1\n1,1,0\n2,0,1\n3,1,0\n") == {"1.jpg": "0", "2.jpg": "1", "3.jpg": "0"}


def test_names_from_macos_match():
    name = unicodedata.normalize("NFD", "がぞう [1].jpg")
    assert read("がぞう [1].jpg,猫\n", [name]) == {name: "猫"}


def test_the_label_column_is_asked_for_and_used():
    text = "who,file,age,kind,when\nx,1.jpg,3,cat,a\ny,2.jpg,4,dog,b\nz,3.jpg,5,cat,c\n"
    with pytest.raises(UserError, match=r"who, age, kind, when.*--data\.label_column"):
        read(text)
    assert read(text, column="kind") == EXPECTED
    assert read(text.partition("\n")[2], column="4") == EXPECTED


def test_class_names_with_spaces_are_not_several_labels():
    expected = {"1.jpg": "golden retriever", "2.jpg": "retriever", "3.jpg": "red, white"}
    assert read('1,golden retriever\n2,retriever\n3,"red, white"\n') == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "id,l\n9,cat\n1,\n2,cat\n2,dog\n3,cat\n",
            r"(?s)row 2: 9 has no image.*row 3.*rows 4 and 5",
        ),
        ("9.jpg,bird\n1.jpg,cat\n2.jpg,dog\n", "row 1: 9.jpg has no image"),
        ("lost,cat\n1,cat\n2,dog\n", "row 1: lost has no image"),
        ("id,l\n1,cat\n2,dog\n3,cat dog\n", "'cat dog' be several labels or one"),
        ("id,l\n1,5 7\n2,4\n3,4\n", "--data.target classes or --data.target class"),
        ("id,cat,dog\n1,1,0\n2,0,1\n3,0,0\n", r"(?s)target classes.*row 4.*no label"),
        ("label," + "p," * 99 + "p\n" + "3," + "0," * 390 + "253," * 9 + "0\n", "pixels"),
        ("id,l\n1,cat\n2,hot,dog\n3,cat\n", "row 3"),
        ('id,l\n1,"cat\n2,dog\n3,cat\n', "row"),
        ("a,b,l\n1,2,cat\n2,3,dog\n3,1,cat\n", "both column a and column b"),
        ("id,l\n1,5\n2,5.0\n3,4\n", "both 5 and 5.0"),
        ("id,cat,dog\n,-,-\n1,1,0\n2,0,1\n", "cat, dog"),
        ("id,is_valid\n1,True\n2,False\n", "no column of labels"),
        ("id\n1\n2\n", "no column of labels"),
        ("id,l\nx,cat\n", "No column"),
        ("", "No column"),
    ],
)
def test_ambiguous_forms_name_the_cause(text, cause):
    with pytest.raises(UserError, match=cause):
        read(text)


def test_an_id_that_fits_two_files_is_refused():
    with pytest.raises(UserError, match=r"row 2: 1 could be .*a.1\.jpg or .*b.1\.jpg"):
        read("id,l\n1,cat\n2,dog\n", ["a/1.jpg", "b/1.jpg", "a/2.jpg"])


def test_images_without_a_row_are_mentioned(capsys):
    assert len(read("1,cat\n2,dog\n")) == 2
    assert "3.jpg" in capsys.readouterr().out


def test_a_table_of_names():
    Path("names.tsv").write_text("label_id\tlabel_name\n1\tdog\n0\tcat\n2\tunused\n")
    assert read_names(Path("names.tsv"), ["0", "1"]) == ["cat", "dog"]
    with pytest.raises(UserError, match="no name for these labels:\n  5"):
        read_names(Path("names.tsv"), ["0", "5"])


NAMES = ["cat", "猫", "柴犬", "007", "1e3", "sea lion", 'a "b"', "x, y", "1", "-1"]


@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=300,
    suppress_health_check=list(HealthCheck),
)
@given(
    labels=st.lists(st.sampled_from(NAMES), min_size=3, max_size=8),
    delimiter=st.sampled_from(",\t;"),
    ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp932"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    pattern=st.sampled_from(["img_{}", "img_{}.jpg", "train/img_{}.jpg", " img_{} "]),
    top=st.sampled_from([[], [["画像", "種類"]], [["Title"], [], ["id", "label"]]]),
    step=st.sampled_from([1, -1]),
    gaps=st.booleans(),
)
def test_any_way_of_saving_reads_the_same(
    labels, delimiter, ending, encoding, quoting, pattern, top, step, gaps
):
    rows = top + [[pattern.format(number), label] for number, label in enumerate(labels)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    for row in rows:
        writer.writerows([row[::step], *[["", ""]] * gaps])
    expected = {f"img_{number}.jpg": label for number, label in enumerate(labels)}
    assert read(text.getvalue().encode(encoding), expected, encoding="cp932") == expected


def test_an_id_never_matches_another_folders_image():
    with pytest.raises(UserError, match=r"a/2\.jpg has no image"):
        read("a/1.jpg,cat\na/2.jpg,dog\n", ["a/1.jpg", "b/2.jpg"])


def test_a_named_column_is_taken_as_it_is():
    assert read("id,l\n1,hot\n2,dog\n3,hot dog\n", column="l")["3.jpg"] == "hot dog"


@pytest.mark.parametrize(
    ("title", "step", "is_asked"),
    [
        ("target", 1, True),
        ("label", 3, True),
        ("label", 1, False),
        ("class_id", 7, False),
    ],
)
def test_many_whole_numbers_are_classes_only_if_the_table_says_so(title, step, is_asked):
    text = f"file,{title}\n" + "".join(f"{n}.jpg,{n % 30 * step}\n" for n in range(60))
    files = [f"{n}.jpg" for n in range(60)]
    with pytest.raises(UserError, match=r"--data\.target class") if is_asked else nullcontext():
        read(text, files)
    for said in ({"target": "class"}, {"has_names": True}):
        assert len(set(read(text, files, **said).values())) == 30


FILES = [f"{n}.jpg" for n in range(10)]
ROWS = [(n, "ab"[n % 2]) for n in (7, 2, 9, 4, 0, 5, 3, 7)]  # one stands twice


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (",file,label", "{i},{n}.jpg,{label}"),
        (",id,label", "{i},{n},{label}"),
        ("Unnamed: 0,id,label", "{i},{n},{label}"),
        ("id,image,label", "{i},/data/upload/3/0a1b2c3{i}-{n}.jpg,{label}"),
        ("no,image,label", "{i},https://example.org/a/{n}.jpg,{label}"),
    ],
)
def test_a_running_number_is_never_the_id(header, row):
    lines = [row.format(i=i, n=n, label=label) for i, (n, label) in enumerate(ROWS)]
    found = read("\n".join([header, *lines]), FILES, "label")
    assert found == {f"{n}.jpg": label for n, label in ROWS}


def test_two_columns_of_numbers_need_a_choice_and_unknown_files_a_message():
    text = "\n".join(["row,id,label", *(f"{i},{n},{label}" for i, (n, label) in enumerate(ROWS))])
    with pytest.raises(UserError, match=r"column row and column id.*--data\.id_column"):
        read(text, FILES, "label")
    assert read(text, FILES, "label", id_column="id") == {f"{n}.jpg": x for n, x in ROWS}
    with pytest.raises(UserError, match=r"other_2\.jpg"):
        read("id,file,label\n0,other_1.jpg,a\n1,other_2.jpg,b\n", FILES, "label")


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("cp1252", "rötlich"), ("gbk", "猫咪"), ("big5", "貓"), ("euc_jp", "柴犬"), ("cp932", "柴犬")],
)
def test_an_encoding_is_never_guessed(encoding, name):
    content = f"1,{name}\n2,dog\n3,dog\n".encode(encoding)
    with pytest.raises(UserError, match=r"t\.csv.*--data\.encoding cp932.*--data\.encoding cp1252"):
        read(content)
    assert read(content, encoding=encoding)["1.jpg"] == name
    assert read(content.decode(encoding), encoding=encoding)["1.jpg"] == name  # UTF-8 stays so
    with pytest.raises(UserError, match="unknown encoding"):
        read(content, encoding="klingon")


@pytest.mark.parametrize("cell", ["NA", "NULL", "nan", "#N/A", "None", "[]"])
def test_a_missing_label_is_not_a_class(cell):
    text = f"id,who,kind\n1,x,cat\n2,y,{cell}\n3,z,cat\n"
    with pytest.raises(UserError, match=r"(?s)--data\.target class.*row 3: 2\.jpg has no label"):
        read(text, column="kind")
    assert read(text, column="kind", target="class")["2.jpg"] == cell


def test_a_list_of_one_is_that_label():
    assert read("""1,"[""cat""]"\n2,['dog']\n3,cat\n""") == EXPECTED
    with pytest.raises(UserError, match="both Cat and cat"):
        read("1,cat\n2,dog\n3,Cat\n")


@pytest.mark.parametrize(
    "text",
    [
        "path,label\ntrain/1.jpg,cat\ntrain/2.jpg,dog\nvalid/3.jpg,cat\n",
        "id,label,is_valid\n1,cat,False\n2,dog,False\n3,cat,True\n",
        "id,Usage,label\n1,Training,cat\n2,Training,dog\n3,val,cat\n",
    ],
)
def test_a_split_that_the_table_gives_is_kept(text):
    files = ["train/1.jpg", "train/2.jpg", "valid/3.jpg"] if "path" in text else EXPECTED
    assert len(read(text, files, root="pics")) == 2
    splits = labels_in(text, files, root="pics").splits
    assert [path.name for path in splits if splits[path] == "val"] == ["3.jpg"]
    assert len(read(text, files, "label", "pics", keep_split=False)) == 3


def test_accents_are_not_taken_for_japanese():
    assert read("1,Vië Gâbä-Luçvîmâ\n2,café\n") == {"1.jpg": "Vië Gâbä-Luçvîmâ", "2.jpg": "café"}


def test_full_width_digits_and_a_long_minus_are_numbers():
    grades = labels_in("id,severity\n1,０\n2,1\n3,２\n")
    assert (grades.target, list(grades.values.values())) == ("grade", ["0", "1", "2"])
    numbers = read("id,angle\n1,−1.5\n2,1\n3,２．５\n")
    assert [each["angle"] for each in numbers.values()] == [-1.5, 1, 2.5]
    assert read("id,label\n1,０\n2,0\n3,０\n", target="class")["1.jpg"] == "０"
    assert read("id,label\n1,①\n2,②\n3,①\n")["1.jpg"] == "①"
    Path("names.csv").write_text("０,cat\n１,dog\n", "utf-8")
    assert read_names(Path("names.csv"), ["0", "1"]) == ["cat", "dog"]


def test_a_list_of_exclusions_as_a_spreadsheet_saves_it():
    Path("audit.csv").write_text("sep=;\nChecked;;\nPath;Finding;Other\na.jpg;duplicate;b.jpg\n")
    assert listed(Path("audit.csv"), None) == ["a.jpg"]


def test_a_row_without_an_image_is_not_blamed_on_its_label():
    with pytest.raises(UserError, match=r"must name one image.*\n  row 5: 4 has no image"):
        read("id,label\n1,cat\n2,dog\n3,cat\n4,dog\n")
