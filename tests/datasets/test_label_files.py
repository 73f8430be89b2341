import json
import unicodedata
from pathlib import Path

import pytest

import keras_gmpcaps as gmp
from helpers import BRIEF, contents, tree
from keras_gmpcaps import store
from keras_gmpcaps.datasets import open_source
from keras_gmpcaps.datasets.readers.class_folders import open_new_classes
from keras_gmpcaps.images import InputSpec

pytestmark = pytest.mark.once

SPEC = InputSpec(input_shape=(8, 8, 1))
CLEAN = """file,label,split
in/a.png,007,train
in/b.png,NA,train
in/é/é.png,Zoë,validation
in/c.png,NA,test
"""
SAVED = {
    "with a byte-order mark": "\ufeff" + CLEAN,
    "with semicolons": CLEAN.replace(",", ";"),
    "with tabs": CLEAN.replace(",", "\t"),
    "with Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "on Windows": CLEAN.replace("\n", "\r\n").replace("/", "\\"),
    "on an old Mac": CLEAN.replace("\n", "\r"),
    "decomposed": unicodedata.normalize("NFD", CLEAN),
    "in other cases": CLEAN.replace("file,label", "File,LABEL").replace("a.png", "A.PNG"),
    "with spaces": CLEAN.replace(",", " , "),
    "quoted": CLEAN.replace("007", '"007"').replace("file", '"file"'),
    "with more columns": "".join(f'"x, y",{line},\n' for line in CLEAN.splitlines()),
    "with blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "below a title": "My pictures; file by file\n\n" + CLEAN,
    "joined from two": CLEAN.replace("in/c.png", "file,label,split\nin/c.png"),
    "in reverse": "\n".join(["file,label,split", *CLEAN.splitlines()[:0:-1]]),
    "with other words": CLEAN.replace("validation", "Val").replace("train", "TRAINING"),
    "with training unmarked": CLEAN.replace("train", ""),
}


@pytest.fixture(autouse=True)
def _pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tree(tmp_path, "in/a.png", "in/b.png", "in/c.png", "in/é/é.png"))


def written(text, name="labels.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def listing(*labels):
    tree(Path("in"), *(f"{label}/" for label in labels))
    return "file,label\n" + "".join(f"in/{x}/{n}.PNG,{x}\n" for x in labels for n in range(3))


def read(name, skip_bad=False):
    source = open_source(name)
    data = source.load(SPEC, names := source.class_names, skip_bad)
    splits = {role: x for role, x in data.splits().items() if x}
    return {
        role: {Path(file).as_posix(): names[y] for file, y in zip(x.files, x.labels, strict=True)}
        for role, x in splits.items()
    }


@pytest.mark.parametrize("how", SAVED)
def test_it_is_read_as_spreadsheets_save_it(how):
    assert read(written(SAVED[how])) == {
        "train": {"in/a.png": "007", "in/b.png": "NA"},
        "validation": {"in/é/é.png": "Zoë"},
        "test": {"in/c.png": "NA"},
    }


def test_paths_start_from_the_file_and_find_decomposed_names(tmp_path):
    tree(tmp_path, decomposed := unicodedata.normalize("NFD", "in/ü.png"))
    name = written(f"label,file\n'=x,ü.png\n'y,{tmp_path}/in/a.png\n", "in/LABELS.CSV")
    assert read(name)["train"] == {decomposed: "=x", f"{tmp_path}/in/a.png": "'y"}


def test_it_gives_what_its_folders_give():
    header, *rows = listing("10", "9", "b").splitlines()
    tree(Path("same"), "10/", "9/", "b/")
    name = written("\n".join([header, *reversed(rows)]).replace("in/", "same/"))
    recipe = store.find_recipe("images_gmp")
    listed, folders = (gmp.zoo.resolve(recipe, recipe.open(data)) for data in (name, "same"))
    assert listed == folders
    assert (
        listed.load_data(name).train.fingerprint() == listed.load_data("same").train.fingerprint()
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "It is empty"),
        (
            "image,class\nin/a.png,x",
            "names the columns file and label. It begins with 'image,class'",
        ),
        ("file,label\n,\n", "no rows below its header"),
        ("file,label,Label\nin/a.png,x,y", "more than one column called label"),
        ('file,label\nin/a.png,x\nin/b.png,"y\nin/c.png,z\n', "Row 3 .* quotation mark"),
        ("file,label\nin/a.png,cat\nin/b.png,Cat", "'cat' in row 2 and 'Cat' in row 3"),
        ("file,label\nin/a.png,Zoe's\nin/b.png,Zoe\u2019s", "nearly the same"),
        ("file,label\nin/a.png,1\nin/b.png,1.0", "nearly the same"),
        ("file,label\na.png,x", "(?s)start from its own folder.*Row 2 .* no file a.png"),
    ],
)
def test_what_is_unclear_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        open_source(written(text))


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("a.csv", "cp1252"), ("a.txt", "utf-16"), ("a.csv", "utf-16-le"), ("a.xlsx", "utf-8")],
)
def test_another_format_is_told_how_to_save(name, encoding):
    with pytest.raises(ValueError, match='save it as "CSV UTF-8"'):
        open_source(written(CLEAN, name, encoding))


def test_every_bad_row_is_named_at_once_and_can_be_skipped():
    Path("in/torn.png").write_text("not a picture")
    rows = {
        "in/a.png,x,train": None,
        "in/gone.png,x,train": "There is no file in/gone.png",
        "": None,
        "./in/a.png,x,train": "is repeated from row 2",
        "in/b.png,x,train": "conflicting labels: 'x' here, 'y' in row 8",
        "in/torn.png,x,test": "Cannot read in/torn.png",
        "in/b.png,y,train": "conflicting labels: 'y' here, 'x' in row 6",
        "in/c.png,x,train": "two splits: train here, test in row 10",
        "in/c.png,x,test": "two splits: test here, train in row 9",
        "in/é/é.png,,train": "has no label",
        "in/é/é.png,x,": "is '', and not train, validation or test",
        "in/é/é.png,x,y,train": "more cells than the header",
        ",x,train": "names no file",
    }
    name = written("\n".join(["file,label,split", *rows]))
    with pytest.raises(ValueError, match=r"11 of the 12 rows .* --skip-bad") as raised:
        read(name)
    expected = [(number, text) for number, text in enumerate(rows.values(), 2) if text]
    for line, (number, text) in zip(str(raised.value).splitlines()[1:], expected, strict=True):
        assert line.startswith(f"Row {number} of labels.csv: ")
        assert text in line
    assert read(name, skip_bad=True) == {"train": {"in/a.png": "x"}}


def test_a_class_that_bad_rows_leave_too_small_comes_with_them():
    name = written(listing("x", "y").replace("y/2.PNG", "y/gone.png"))
    with pytest.raises(ValueError, match=r"(?s)'y' has too few.*Row 7 .* no file"):
        gmp.train("digits_gmp", "m", name)


def test_a_label_that_the_model_lacks_is_named_with_its_row():
    with pytest.raises(ValueError, match=r"Row 3 of labels\.csv has the label '07'"):
        gmp.evaluate("digits_gmp", written("file,label\nin/a.png,7\nin/b.png,07"))


def test_a_run_holds_out_its_validation_rows_and_records_the_bad(gmpcaps):
    text = listing("x", "y").replace("label", "label,split")
    name = written(text + "in/a.png,x,val\nin/gone.png,y\n")
    metrics = gmp.train("digits_gmp", ".", name, skip_bad=True, **BRIEF).metrics
    assert (metrics["training_images"], metrics["validation"]["images"]) == (6, 1)
    assert [bad["file"] for bad in metrics["skipped"]] == ["in/gone.png"]
    result = json.loads(gmpcaps("evaluate", ".", "--data", name, "--skip-bad", "--json")[1])
    assert (result["images"], [x["label"] for x in result["classes"]]) == (7, ["x", "y"])


def test_it_names_the_classes_to_enrol():
    assert open_new_classes(written(listing("x"))).class_names == ("x",)


def test_no_command_writes_over_it(gmpcaps, tmp_path):
    name = written(listing("1", "2").replace("in/", f"{tmp_path}/in/"))
    assert gmpcaps("audit", "digits_gmp", "--data", name, "--out=report")[0] == 0
    before, table = contents(tmp_path), "report/images.csv"
    assert read(table) == read(name)
    again = gmpcaps("audit", "digits_gmp", "--data", table, "--out=report", "--overwrite")
    assert "is an input" in again[0]
    for command in "train", "search":
        error = gmpcaps(command, "digits_gmp", "--data", name, "--out", name, "--overwrite")[0]
        assert "Choose an --out elsewhere" in error
    assert contents(tmp_path) == before
