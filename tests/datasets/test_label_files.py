import json
import unicodedata
from pathlib import Path

import pytest

import keras_gmpcaps as gmp
from helpers import BRIEF, contents, tree
from keras_gmpcaps import store
from keras_gmpcaps.datasets import open_new_classes, open_source
from keras_gmpcaps.datasets.readers.label_files import open_multi_label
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
    "with the usual other names": CLEAN.replace("file,label,split", "Image Path,class_name,subset"),
    "with its split under any name": CLEAN.replace("split", "role").replace("validation", "dev"),
    "as Kaggle's ids": CLEAN.replace("file,label", "id,breed").replace(".png", ""),
    "as bare names": CLEAN.replace("in/é/", "").replace("in/", ""),
    "by Label Studio": CLEAN.replace("file,label", "id,annotator,image,choice")
    .replace("é/é", "%C3%A9")
    .replace("in/", "1,me,/data/upload/3/0a1b2c3d-"),
    "as lists of one": CLEAN.replace("NA", "['NA']").replace("Zoë", '"[""Zo\\u00eb""]"'),
    "with flags": CLEAN.replace("split", "is_valid,is_test")
    .replace(",train", ",False,0")
    .replace(",validation", ",True,0")
    .replace(",test", ",False,1"),
    "by Roboflow": CLEAN.replace("file,label", "filename, 007, NA, Zoë")
    .replace("png,007", "png, 1, 0, 0")
    .replace("png,NA", "png, 0, 1, 0")
    .replace("png,Zoë", "png, 0, 0, 1"),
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


def read(name, skip_bad=False, **columns):
    source = open_source(name, **columns)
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
    listed, folders = (store.resolve(recipe, recipe.open(data)) for data in (name, "same"))
    assert listed == folders
    assert (
        listed.load_data(name).train.fingerprint() == listed.load_data("same").train.fingerprint()
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "It is empty"),
        ("a,b\nin/a.png,x", "Its header has: 'a', 'b'. .* --set file_column=NAME"),
        ("file,age,sex\nin/a.png,3,f", "'file', 'age', 'sex'. .* --set label_column=NAME"),
        ("image,path,label\nin/a.png,in/b.png,x", "--set file_column=NAME"),
        ("file,class,category\nin/a.png,x,y", "--set label_column=NAME"),
        ("file,x,y\na,0,1\nb,1,0\nc,#N/A,0", "Row 4 .* '#N/A' under 'x'"),
        ("file,label\nin/a.png,#N/A", "Row 2 .* no label, but '#N/A'"),
        ("file,label\nin/a.png,['nan']", "Row 2 .* no label, but 'nan'"),
        ("file,label\nin/a.png,['x' 'y']", "Row 2 .* several labels.* multi_label=true"),
        ("file,label\nin/a.png,[0 1 0]", "Row 2 .* zeros and ones"),
        ("file,label,partition\nin/a.png,x,2", "is '2', and not train"),
        ("file,label,set,is_test\nin/a.png,x,train,1", "is 'test and train', and not train"),
        pytest.param("file,label\nin/a.png," + "x" * 200_000, "Row 2 .* over 131,072", id="long"),
        ("file,label\n,\n", "no rows below its header"),
        ("file,label,Label\nin/a.png,x,y", "more than one column called label"),
        ('file,label\nin/a.png,x\nin/b.png,"y\nin/c.png,z\n', "Row 3 .* quotation mark"),
        ("file,label\nin/a.png,cat\nin/b.png,Cat", "'cat' in row 2 .* and 'Cat' in row 3"),
        ("file,label\nin/a.png,Zoe's\nin/b.png,Zoe\u2019s", "nearly the same"),
        ("file,label\nin/a.png,1\nin/b.png,1.0", "nearly the same"),
        ("file,label\nold/a.png,x", "(?s)start from its own folder.*Row 2 .* no file old.a.png"),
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
    with pytest.raises(ValueError, match=r"the class '07', in row 3 of labels\.csv"):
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
    again = {Path(x).resolve().as_posix(): label for x, label in read(table)["train"].items()}
    assert again == read(name)["train"]
    again = gmpcaps("audit", "digits_gmp", "--data", table, "--out=report", "--overwrite")
    assert "is an input" in again[0]
    for command in "train", "search":
        error = gmpcaps(command, "digits_gmp", "--data", name, "--out", name, "--overwrite")[0]
        assert "Choose an --out elsewhere" in error
    assert contents(tmp_path) == before


def test_the_columns_can_be_named():
    name = written("file,scan,label,Cell type\nx,in/a.png,y,z")
    assert read(name, file_column="scan", label_column="cell type") == {"train": {"in/a.png": "z"}}
    with pytest.raises(ValueError, match=r"has no column 'type'\. Its header has: 'file', 'scan'"):
        read(name, label_column="type")


def test_an_id_is_never_taken_for_another_picture():
    tree(Path("k"), "train/1.png", "test/1.png", "test/2.png", "train/3.png", "old/3.png")
    name = written("id,label\n1,x\n2,x\n3,x", "k/trainLabels.csv")
    with pytest.raises(ValueError, match=r"(?s)Row 3 .* no file.*Row 4 .* could be k.old.3.png or"):
        read(name)
    assert read(name, skip_bad=True) == {"train": {"k/train/1.png": "x"}}
    assert read(written("id,label\n1,x", "k/test.csv")) == {"train": {"k/test/1.png": "x"}}


@pytest.mark.parametrize(
    "cell",
    [
        *("cat; dog", "['cat', 'dog']", "['cat' 'dog']", "('cat', 'dog')", "{cat,dog}"),
        '{""choices"": [""cat"", ""dog""]}',
    ],
)
def test_a_list_gives_the_labels_that_were_meant(cell):
    name = written(f'file,label\nin/a.png,"{cell}"\nin/b.png,dog\nin/c.png,[]')
    source = open_source(name, openers=[open_multi_label])
    train = source.read(SPEC, source.class_names, False).train
    assert source.class_names == ("cat", "dog")
    assert sorted(train.labels.tolist()) == [[0, 0], [0, 1], [1, 1]]


def test_a_cell_of_several_classes_is_no_new_class():
    with pytest.raises(ValueError, match=r"Row 8 .* several labels"):
        read(written(listing("x", "y") + "in/a.png,x;y"))
    with pytest.raises(ValueError, match="'x y' may be one class or several"):
        open_source(written(listing("x", "y") + "in/a.png,x y"), openers=[open_multi_label])


def test_a_stray_label_is_named_with_its_row():
    name = written(listing("cat", "dog").replace("cat/2.PNG,cat", "cat/2.PNG,catt"))
    with pytest.raises(ValueError, match=r"'catt' has too few .* row 4 of .* Was 'cat' meant"):
        open_source(name).classes_to_learn(())


def test_many_bad_rows_end_with_their_common_cause():
    rows = [f"in/{n}.jpg,x" for n in range(727)]
    with pytest.raises(ValueError, match="728 of the 729 rows") as raised:
        read(written("\n".join(["file,label", "in/a.png,x", *rows, "in/b.png,"])))
    _, rare, *common, last = str(raised.value).splitlines()
    assert "has no label" in rare
    assert ["There is no file" in line for line in common] == [True] * 3
    assert last == "... and 724 more like these."
