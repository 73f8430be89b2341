import numpy as np
from keras import ops

from helpers import assert_close, numpy, random
from keras_gmpcaps.layers import guides


def test_texture_tells_the_direction_of_a_stroke_wherever_it_lies():
    images = np.zeros((3, 40, 48, 1), "float32")
    images[0, 15:25, 20], images[1, 17:27, 23], images[2, 20, 15:25] = 255, 255, 255
    upright, moved, flat = numpy(guides.texture(ops.convert_to_tensor(images))).mean(axis=(1, 2))
    assert_close(moved, upright)
    across, down = 1, 3  # the measures at a distance of one
    assert upright[across] > 5 * upright[down]
    assert flat[down] > 5 * flat[across]


def test_whitening_evens_out_the_variances():
    features = random(4000, 1, 2) * np.array([10, 3], "float32")
    white, _ = guides.whiten(ops.array(features), ops.zeros((1, 2, 2)))
    wide, narrow = numpy(white)[:, 0].var(axis=0)
    assert 1 < wide / narrow < 3  # from 11


def test_class_residuals_leave_out_the_class():
    classes = np.eye(3, dtype="float32")[[0, 0, 1, 1]]
    features = np.array([1, 3, 10, 20], "float32")[:, None, None]
    rest, means = guides.class_residuals(
        ops.array(features), ops.array(classes), ops.zeros((3, 1, 1))
    )
    assert_close(ops.reshape(rest, (-1,)), [-1, 1, -5, 5])
    assert_close(ops.reshape(means, (-1,)), [2, 15, 0])
