"""The page, in Chromium."""

import csv
import importlib.resources
import shutil
from pathlib import Path

import numpy as np
import pytest

import keras_gmpcaps as gmp
import made_up
from helpers import contents, write_colours
from keras_gmpcaps.auditing import page
from keras_gmpcaps.models.feature_cache import FeatureCache

pytestmark = pytest.mark.once

PHONE, SIDEWAYS = {"width": 320, "height": 640}, {"width": 640, "height": 320}
MARKUP = "</script><img src=x onerror=\"document.title='ran'\">&amp;{{ 7*7 }}"
VIEWS = "start", "review?queue=labels&n=0", "review?queue=conflicts&n=0", "browse", "kinds", "map"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH; on Debian, `apt-get install chromium`")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def tab(browser):
    """It is offline. A page must ask no server, and raise no error."""
    tab, problems = browser.new_page(offline=True, viewport=PHONE), []
    tab.set_default_timeout(10_000)
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("request", lambda x: x.url.startswith(("file:", "blob:")) or problems.append(x.url))
    yield tab
    tab.close()
    assert problems == []


def troubled(names=None):
    """With three wrong labels, a copy under another label, and two plain copies."""
    made = made_up.examples()
    made.labels[[0, 3, 6]] = 1
    for original, copy in (30, 90), (10, 11), (10, 12):
        made_up.copy(made, original, copy)
    made.data.files[3] = f"{MARKUP}{'x' * 200}.png".replace("/", "")
    return made_up.report(made, names)


def show(tab, view):
    tab.evaluate("view => go(`#${view}`)", view)


def press(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)


def saved(tab, path):
    with tab.expect_download() as download:
        tab.click("#save")
    download.value.save_as(path)
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return {row.pop("file"): row for row in csv.DictReader(file)}


def fits(tab):
    return tab.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_loop_from_an_audit_to_a_model_that_answers_with_the_kinds_names(
    tab, photos, gmpcaps, monkeypatch
):
    pictures = write_colours(Path("pictures"), {"a": ["red", "yellow"], "b": ["blue"]})
    for name in "red0.png", "red1.png":
        (pictures / "a" / name).rename(pictures / "b" / name)
    before = contents(pictures)
    Path("recipe.json").write_bytes(photos.to_json())
    assert gmpcaps("audit", "recipe.json", "--data=pictures", "--out=report")[0] == 0
    monkeypatch.setattr(FeatureCache, "_add", lambda *_: pytest.fail("they were not kept"))

    tab.goto(Path("report/index.html").absolute().as_uri())
    tab.click("#task-labels .button")
    assert tab.inner_text("#place") == "1 of 2"
    assert tab.is_visible(".evidence canvas")
    press(tab, "r")
    tab.reload()
    assert (tab.inner_text("#place"), tab.inner_text("#status")) == ("2 of 2", "1 decision")
    press(tab, "r")
    tab.click("nav >> text=Browse")
    tab.fill("#search", "blue1.png")
    tab.click(".tile")
    press(tab, "l", "Escape", "d")
    tab.click("nav >> text=Kinds")
    for kind in tab.locator("section:first-child .kind").all():
        colour = "red" if "red" in kind.locator(".tile").first.get_attribute("title") else "yellow"
        kind.locator("input").fill(f"{colour} one")
        kind.locator("input").press("Enter")
    rows = saved(tab, "downloads/decisions.csv")
    assert {x: row["label"] for x, row in rows.items() if row["action"]} == {
        "b/blue1.png": "",
        "b/red0.png": "a",
        "b/red1.png": "a",
    }

    monkeypatch.chdir("downloads")
    decided = "../recipe.json", "--data=../pictures", "--decisions=decisions.csv"
    assert gmpcaps("train", *decided, "--out=model")[0] == 0
    asked = "b/red0.png", "a/yellow0.png", "b/blue0.png"
    answers = gmp.predict("model", [f"../pictures/{x}" for x in asked])
    expected = [("a", "red one"), ("a", "yellow one"), ("b", None)]
    assert [(row["label"], row["kind"]) for row in answers] == expected
    (why,) = gmp.Classifier.load("model").explain("../pictures/b/blue1.png", "../pictures")
    assert not any("blue1.png" in x["file"] for x in why["examples"])  # it was dropped
    assert gmpcaps("audit", *decided, "--out=again")[0] == 0
    tab.goto(Path("again/index.html").absolute().as_uri())
    assert tab.locator("#task-labels").count() == 0
    assert saved(tab, "second.csv") == rows
    assert contents(Path("../pictures")) == before


def test_the_keyboard_alone_settles_copies_and_labels_and_undoes_them(tab, tmp_path):
    tab.goto(made_up.written(troubled(), tmp_path).as_uri())
    tasks = [x.get_attribute("id") for x in tab.locator(".task").all()]
    assert tasks == ["task-conflicts", "task-labels", "task-copies"]
    press(tab, "Tab", "Enter")
    tab.wait_for_selector(".group")
    press(tab, "b")
    show(tab, "review?queue=copies&n=0")
    press(tab, "d", "u", "k")
    show(tab, "review?queue=labels&n=0")
    first = tab.inner_text("#file")
    press(tab, "ArrowRight", "ArrowLeft", "l")
    tab.once("dialog", lambda dialog: dialog.accept())
    tab.keyboard.type("=a duck\n")
    rows = saved(tab, tmp_path / "decisions.csv")
    assert [rows[first][x] for x in ("action", "label")] == ["relabel", "'=a duck"]
    assert [rows[f"{n}.png"]["action"] for n in (30, 90, 10, 11, 12)] == [
        *("keep", "drop"),
        *("keep", "keep", "keep"),
    ]


def test_a_large_audit_reaches_every_suspect_and_settles_a_selection(tab, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "_INSIDE", 100)
    made = made_up.examples(size=600, side=8)
    made.labels[::6] = 1 - made.labels[::6]
    tab.goto(made_up.written(made_up.report(made), tmp_path).as_uri())
    tab.click("#task-labels .button")
    assert tab.inner_text("#place") == "1 of 200"
    show(tab, "review?queue=labels&n=199")
    assert tab.inner_text("#place") == "200 of 200"
    for target in "text=See all", "#select", "text=Relabel as suggested":
        tab.click(target)
    rows = saved(tab, tmp_path / "decisions.csv")
    expected = {f"{n}.png": f"class {n // 600}" for n in range(0, 1200, 6)}
    assert {file: row["label"] for file, row in rows.items()} == expected
    show(tab, "browse")
    tab.evaluate("scrollTo(0, document.body.scrollHeight)")
    tab.wait_for_selector(".tile[title='1199.png']")
    assert tab.locator(".cell").count() < 60
    tab.fill("#search", "1199")
    tab.click(".tile")
    assert tab.inner_text("#file") == "1199.png"


def test_500_classes_can_be_found(tab, tmp_path):
    report = made_up.report(made_up.examples(500, 3, 8), prototypes=np.zeros(1500, int))
    tab.goto(made_up.written(report, tmp_path).as_uri() + "#kinds")
    assert tab.locator(".kind").count() == 20
    tab.fill("input[type=search]", "CLASS 499")
    tab.click(".kind p a")
    assert tab.inner_text("#count") == "3 pictures"
    assert "not checked" in (show(tab, "start") or tab.inner_text("#checks"))


def test_names_stay_text_and_every_view_is_accessible_on_a_phone(tab, tmp_path):
    report = troubled((MARKUP, "w" * 200))
    tab.goto(made_up.written(report, tmp_path, MARKUP).as_uri())
    tab.evaluate((importlib.resources.files("axe_playwright_python") / "axe.min.js").read_text())
    for size, scheme in (PHONE, "light"), (SIDEWAYS, "dark"):
        tab.set_viewport_size(size)
        tab.emulate_media(color_scheme=scheme)
        for view in VIEWS:
            show(tab, view)
            assert fits(tab), view
            assert tab.evaluate("async () => (await axe.run()).violations.map(x => x.id)") == []
    show(tab, "picture?n=3")
    assert tab.inner_text("#file") == report.examples.data.files[3]
    assert MARKUP in tab.inner_text("#question")
    box = tab.locator(".large").bounding_box()
    assert box["y"] + box["height"] <= SIDEWAYS["height"]
    assert (tab.title(), tab.locator("img[src=x]").count()) == (f"Audit of {MARKUP}", 0)
