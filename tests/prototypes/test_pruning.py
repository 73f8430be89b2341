import numpy as np
import pytest

import keras_gmpcaps as gmp
from helpers import assert_close, numpy


@pytest.mark.once
def test_pruning_keeps_the_right_prototypes_and_saves_as_a_model_folder(
    digits_model, digits, tmp_path
):
    test = digits.test
    whole = gmp.prototypes.survey(digits_model, test.images, test.labels)
    # Without the images that they win, prototypes 0 of class 2, and 0 and 2 of class 5, are dead.
    dropped = [2 * 3 + 0, 5 * 3 + 0, 5 * 3 + 2]
    rest = test.take(~np.isin(3 * test.labels + whole.winners, dropped))
    survey = gmp.prototypes.survey(digits_model, rest.images, rest.labels)
    dead = [3 * label + prototype for label, prototype in survey.classes.dead()]
    assert set(dropped) <= set(dead)

    pruned = gmp.prototypes.prune(digits_model, survey)
    kernel = numpy(digits_model.get_layer("class_capsules").kernel)
    assert_close(pruned.get_layer("class_capsules").kernel, np.delete(kernel, dead, axis=1))
    after = gmp.prototypes.survey(pruned, rest.images, rest.labels)
    assert after.classes.counts[5] == 1
    assert np.mean(after.probabilities.argmax(axis=1) == rest.labels) > 0.97

    gmp.zoo.save(pruned, "digits_gmp", tmp_path)
    assert_close(gmp.zoo.load(tmp_path)(rest.images.astype("float32")), after.probabilities)
