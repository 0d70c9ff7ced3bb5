import numpy as np
import pytest

from kaggle_digits.autopilot.profiling import profile_dataset
from kaggle_digits.config.workspace import Workspace
from kaggle_digits.data.loading import load_dataset
from tests.conftest import IMAGES, LABELS, write_data


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_flips_help_only_if_the_images_occur_in_both_orientations(root, is_mirrored):
    images = IMAGES[:1200].copy()
    if is_mirrored:
        mirrored = np.random.default_rng(0).random(len(images)) < 0.5
        images[mirrored] = images[mirrored, :, ::-1]
    write_data(root / "data", images, LABELS[:1200])
    profile = profile_dataset(load_dataset(Workspace.from_directory(root).data_sources))
    assert (profile.flips_help, profile.normalize_values[0], profile.is_easy) == (
        is_mirrored,
        True,
        True,
    )
