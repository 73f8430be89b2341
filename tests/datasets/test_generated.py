import numpy as np
import pytest

from keras_gmpcaps.datasets.augmentation import Augmentation, augment, warp
from keras_gmpcaps.datasets.readers import generated

pytestmark = pytest.mark.once


def test_warp_shifts_turns_and_interpolates():
    images = np.arange(2 * 5 * 5 * 3).reshape(2, 5, 5, 3)
    matrices = np.array([np.eye(2), [[0, 1], [-1, 0]]])
    shifted, turned = warp(images, matrices, np.array([[0, 0.5], [0, 0]])[..., None])
    assert np.allclose(shifted[:, :-1], (images[0, :, :-1] + images[0, :, 1:]) / 2)
    assert np.allclose(turned, np.rot90(images[1]))


def test_a_shift_stays_within_its_share_of_each_side():
    images = np.zeros((200, 21, 41, 1))
    images[:, 10, 20] = 1
    moved = augment(images, Augmentation(shift=0.1), np.random.default_rng(0))[..., 0]
    assert 1.9 < np.abs(moved.sum(axis=2) @ np.arange(21) - 10).max() <= 2.1
    assert 3.8 < np.abs(moved.sum(axis=1) @ np.arange(41) - 20).max() <= 4.1


def test_a_shift_alone_blurs_nothing():
    images = np.random.default_rng(0).integers(0, 2, (20, 21, 21, 1))
    moved = augment(images, Augmentation(shift=0.1), np.random.default_rng(0))
    assert set(np.unique(moved)) == {0, 1}


def test_about_half_of_the_images_are_mirrored():
    images = np.tile(np.arange(6).reshape(2, 3, 1), (200, 1, 1, 1))
    flipped = augment(images, Augmentation(flip=True), np.random.default_rng(0)).reshape(200, 6)
    kinds, counts = np.unique(flipped, axis=0, return_counts=True)
    assert kinds.tolist() == [[0, 1, 2, 3, 4, 5], [2, 1, 0, 5, 4, 3]]
    assert counts.min() > 80


def test_an_erased_rectangle_has_the_mean_colour_and_stays_within_its_share():
    images = np.tile([0.0, 8.0], (300, 20, 20))[..., None]
    erased = augment(images, Augmentation(erase=0.5), np.random.default_rng(0))[..., 0] == 4
    heights, widths = erased.any(axis=2).sum(axis=1), erased.any(axis=1).sum(axis=1)
    assert (heights.max(), widths.max()) == (10, 20)
    assert np.array_equal(erased.sum(axis=(1, 2)), heights * widths)


def test_elastic_distortion_moves_pixels_smoothly_and_unequally():
    ramp = np.tile(np.arange(40.0)[:, None], (1, 30, 1, 1)).reshape(1, 30, 40, 1)
    moved = (augment(ramp, Augmentation(elastic=0.05), np.random.default_rng(0)) - ramp)[0, ..., 0]
    assert 0.3 < moved.std() < np.abs(moved).max() <= 2
    assert np.abs(np.diff(moved, axis=0)).max() < 0.6


def test_faces_have_two_kinds_of_eye_and_as_much_ink_as_the_noise():
    images, labels, kinds = generated.generate_faces(40, seed=0)
    assert images.shape == (80, 64, 64, 1)
    assert np.bincount(kinds[labels == 1]).tolist() == [20, 20]
    assert images[labels == 0].mean() == pytest.approx(images[labels == 1].mean(), rel=0.05)
    assert np.array_equal(images, generated.generate_faces(40, seed=0)[0])
    assert not np.array_equal(images, generated.generate_faces(40, seed=1)[0])


def test_up_to_five_patches_are_dropped():
    dropped = generated.drop_patches(np.ones((50, 64, 64, 1)), np.random.default_rng(0))
    assert (dropped == 0).sum(axis=(1, 2, 3)).max() == 500
