import numpy as np
import pytest

from kaggle_digits.images.augmentation import Augmentation, Distortion
from kaggle_digits.images.gradients import compute_gradient_features
from kaggle_digits.images.transforms import (
    compile_kernel,
    compute_normalizing_transforms,
    make_identity_transforms,
    resample_images,
)
from tests.conftest import IMAGES

DIGITS = IMAGES[:50, ..., None]
ROWS, COLUMNS = np.mgrid[:28, :28] - 13.5


def augment_images(images, **amounts):
    rng = np.random.default_rng(0)
    return Distortion(**amounts).augment_images(images, make_identity_transforms(len(images)), rng)


def make_dot_images(count=300):
    """A 2x2 dot, 8 pixels right of the centre."""
    images = np.zeros((count, 28, 28, 1), np.uint8)
    images[:, 13:15, 21:23] = 255
    return images


def compute_centroids(coordinates, images):
    return (images[..., 0] * coordinates).sum(axis=(1, 2)) / images.sum(axis=(1, 2, 3))


def test_normalising_centres_deskews_and_scales():
    plain = resample_images(DIGITS, compute_normalizing_transforms(DIGITS))
    assert abs(compute_centroids(ROWS, plain)).max() < 0.5
    assert abs(compute_centroids(COLUMNS, plain)).max() < 0.5
    # A long tail may leave the frame.
    assert abs(compute_centroids(ROWS * COLUMNS, plain)).mean() < 0.4
    assert abs(compute_centroids(ROWS * COLUMNS, DIGITS)).mean() > 4
    longer = (
        np.maximum(compute_centroids(ROWS**2, plain), compute_centroids(COLUMNS**2, plain)) ** 0.5
    )
    assert longer == pytest.approx(6, abs=0.3)


def test_a_grey_background_is_not_foreground():
    faint = DIGITS // 2
    assert compute_normalizing_transforms(faint + 40) == pytest.approx(
        compute_normalizing_transforms(faint), abs=1e-4
    )


def test_gradient_features_have_unit_length_and_see_direction():
    edge = np.zeros((2, 28, 28, 1), np.float32)
    edge[0, :, 14:], edge[1, 14:] = 255, 255
    features = compute_gradient_features(edge)
    assert np.linalg.norm(features, axis=1) == pytest.approx(1)
    assert features.reshape(2, -1, 12).sum(axis=1).argmax(axis=1).tolist() == [0, 3]


def test_zero_amounts_leave_images_unchanged():
    assert np.array_equal(augment_images(DIGITS), DIGITS)


def test_rotation_is_in_degrees_either_way():
    augmented = augment_images(make_dot_images(), rotate_min_degrees=10, rotate_degrees=30)
    angles = np.degrees(
        np.arctan2(compute_centroids(ROWS, augmented), compute_centroids(COLUMNS, augmented))
    )
    assert (angles.min(), angles.max()) == pytest.approx((-30, 30), abs=1.5)
    assert abs(angles).min() == pytest.approx(10, abs=1.5)


@pytest.mark.parametrize(
    ("amounts", "coordinates", "minimum", "maximum"),
    [
        ({"shift_pixels": 2}, COLUMNS, 6, 10),
        ({"shift_pixels": 2}, ROWS, -2, 2),
        ({"move_pixels": [2, -3]}, COLUMNS, 10, 10),
        ({"move_pixels": [2, -3]}, ROWS, -3, -3),
        ({"zoom": 0.2}, COLUMNS, 8 / 1.2, 8 / 0.8),
        ({"crop": [0.8, 0.9]}, COLUMNS, 8 / 0.9, 8 / 0.8),
        ({"flip": True}, COLUMNS, -8, 8),
    ],
)
def test_amounts_are_in_pixels_and_fractions(amounts, coordinates, minimum, maximum):
    positions = compute_centroids(coordinates, augment_images(make_dot_images(), **amounts))
    assert (positions.min(), positions.max()) == pytest.approx((minimum, maximum), abs=0.2)


def test_rounded_shifts_blur_nothing():
    augmented = augment_images(make_dot_images(), shift_pixels=2.5, rounded=True)
    assert set(np.unique(augmented.round(2))) == {0, 255}
    assert set(compute_centroids(ROWS, augmented).round(2)) == {-2, -1, 0, 1, 2}


def test_shear_moves_a_pixel_across_by_its_distance_down():
    positions = compute_centroids(
        COLUMNS, augment_images(make_dot_images().transpose(0, 2, 1, 3).copy(), shear=0.25)
    )
    assert (positions.min(), positions.max()) == pytest.approx((-2, 2), abs=0.2)


def test_elastic_distortion_displaces_by_about_its_amount():
    assert compute_centroids(
        ROWS, augment_images(make_dot_images(), elastic_pixels=1)
    ).std() == pytest.approx(0.9, abs=0.25)


def test_noise_and_erasing_cover_their_fractions_without_mutating_the_input():
    white = np.full((400, 28, 28, 1), 255, np.uint8)
    assert (augment_images(white, noise=0.1) != 255).mean() == pytest.approx(0.1, abs=0.01)
    erased = (augment_images(white, erase=0.5) == 0).mean(axis=(1, 2, 3))
    assert erased.max() == pytest.approx(0.25)
    assert (erased > 0).mean() == pytest.approx(0.5, abs=0.1)
    assert white.min() == 255


def test_a_set_has_either_amounts_or_copies():
    with pytest.raises(ValueError, match="takes no other key"):
        Augmentation(zoom=0.1, copies=[{"noise": 0.1}])


def test_a_kernel_compiles_without_a_cache_directory(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    assert compile_kernel(lambda x: 2 * x)(21) == 42
