"""The page, in Chromium."""

import shutil

import pytest

import made_up

pytestmark = pytest.mark.once

PHONE = {"width": 320, "height": 640}
MARKUP = "</script><img src=x onerror=\"document.title='ran'\">&amp;{{ 7*7 }}"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH; on Debian, `apt-get install chromium`")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def opened(browser, tmp_path):
    """Opens an audit offline. It must ask for no other file, and raise no error."""
    tab, problems = browser.new_page(offline=True, viewport=PHONE), []
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("request", lambda x: x.is_navigation_request() or problems.append(x.url))

    def open_page(predicted, **about):
        tab.goto(made_up.written(predicted, tmp_path, **about).as_uri())
        return tab

    yield open_page
    tab.close()
    assert problems == []


def fits(tab):
    return tab.evaluate("""[document.documentElement, document.querySelector("dialog")]
        .every(x => x.scrollWidth <= x.clientWidth)""")


def focused(tab):
    return tab.evaluate("document.activeElement.querySelector('img')?.alt")


def test_it_opens_with_what_needs_attention_and_works_by_keyboard(opened):
    tab = opened(made_up.troubled())
    assert tab.locator("main h2").first.inner_text() == "Needs attention"
    assert tab.locator(".tile b").all_inner_texts() == ["1", "1", "3", "1"]
    assert "trained on 96 of these images" in tab.inner_text("#training")
    assert "labelled cat suggested dog" in " ".join(tab.inner_text(".suspect").split())
    assert tab.evaluate("[...document.images].filter(x => x.src).every(x => x.naturalWidth == 8)")
    tab.focus(".tile[href='#labels']")
    for key in "Enter", "Tab", "ArrowRight", "Enter":
        tab.keyboard.press(key)
    assert tab.inner_text("#file") == "6.png"
    assert tab.locator("dialog img").bounding_box()["width"] > 250
    assert fits(tab)
    tab.keyboard.press("ArrowRight")
    assert tab.inner_text("#file") == "0.png"
    tab.keyboard.press("Escape")
    tab.locator(".suspect .picture:focus img[alt='0.png']").wait_for()
    tab.keyboard.press("Tab")
    assert focused(tab) == "4.png"  # the duplicates, which come next


def test_names_stay_text_and_fit_a_phone(opened):
    predicted = made_up.troubled((MARKUP, "w" * 200))
    predicted.files[3] = predicted.files[4] = f"{MARKUP}/{'x' * 200}.png"
    tab = opened(predicted, model=MARKUP, data=MARKUP)
    assert tab.inner_text(".class h3") == MARKUP
    tab.click(".suspect .picture")
    assert tab.inner_text("#file") == predicted.files[3]
    assert tab.inner_text("[data-field=label]") == MARKUP
    assert (tab.title(), tab.locator("img[src=x]").count()) == (f"Audit of {MARKUP}", 0)
    assert fits(tab)
    tab.click("text=Close")
    assert not tab.is_visible("dialog")


def test_500_classes_are_folded_and_can_be_found(opened):
    predicted = made_up.predictions([f"Signer {number}" for number in range(500)], size=3)
    predicted.prototype[:] = 0
    predicted.data.labels[:15], predicted.predicted[:15], predicted.prototype[0] = 4, 4, 1
    tab = opened(predicted)
    assert (tab.locator(".class").count(), tab.locator(".class[open]").count()) == (496, 0)
    tab.fill("#filter", "signer 499")
    assert tab.locator(".class:not([hidden]) h3").all_inner_texts() == ["Signer 499"]
    tab.click("#rare a")
    assert tab.is_visible("#kind-4-1")
    assert fits(tab)
