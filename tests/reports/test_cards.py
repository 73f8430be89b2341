import dataclasses
import shutil
from pathlib import Path

import pytest

import keras_gmpcaps as gmp
from keras_gmpcaps.models import Network
from keras_gmpcaps.reports import cards

pytestmark = pytest.mark.once


@pytest.mark.parametrize("name", gmp.zoo.names())
def test_every_entrys_card_is_current(name):
    entry = gmp.zoo.info(name)
    assert (entry.folder / "README.md").read_text() == cards.text(entry, Network)


def test_a_card_shows_names_as_text_and_replaces_no_page(gmpcaps):
    entry = gmp.zoo.info("digits_gmp")
    shutil.copytree(entry.folder, "mine", ignore=shutil.ignore_patterns("*.png"))
    names = ["<b>", "![x](y)", "_a_b\n#", *"3456789"]
    Path("mine/recipe.json").write_bytes(entry.recipe.replace(class_names=names).to_json())
    assert "already holds a card" in gmpcaps("card", "mine", "--out=mine")[0]
    assert gmpcaps("card", "mine", "--out=mine", "--overwrite")[0] == 0
    page = Path("mine/README.md").read_text()
    assert r"10 classes: \<b\>, !\[x\](y), \_a_b\\n\#, 3" in page
    assert "gmpcaps train recipe.json --out run" in page
    assert Path("mine/gallery.png").exists()
    Path("mine/README.md").write_text(page.replace("---\n", "---\nlicense: mit\n", 1))
    assert "is in the way" in gmpcaps("card", "mine", "--out=mine", "--overwrite")[0]


def test_a_card_claims_only_what_its_folder_records():
    cedar = gmp.zoo.info("cedar_gmp")
    assert "skilled forgeries" in cards.text(cedar, Network)
    letters = cedar.recipe.replace(dataset=None, description="", class_names=["alpha", "beta"])
    page = cards.text(dataclasses.replace(cedar, recipe=letters, metrics={}), Network)
    assert not any(words in page for words in ("signer", "CEDAR", "%", "gallery.png"))


def test_a_card_of_own_data_does_without_the_pictures(gmpcaps, digits_model):
    recipe = gmp.zoo.info("digits_gmp").recipe.replace(dataset=None, start_from="base")
    gmp.zoo.save(digits_model, recipe, "mine")
    assert gmpcaps("card", "mine", "--out=card")[0] == 0
    page = Path("card/README.md").read_text()
    assert "starts as that of base" in page
    assert "](" not in page


def test_the_hub_reads_a_cards_header():
    from huggingface_hub import ModelCard

    card = ModelCard(cards.text(gmp.zoo.info("digits_gmp"), Network))
    assert card.data.pipeline_tag == "image-classification"
    assert card.text.lstrip().startswith("# digits_gmp")


def test_a_card_passes_over_figures_of_another_form(digits_model, tmp_path):
    gmp.zoo.save(digits_model, "digits_gmp", tmp_path, {"test": 0.9, "history": {"loss": [1]}})
    assert "None were stored" in cards.text(gmp.zoo.info(tmp_path), Network)
