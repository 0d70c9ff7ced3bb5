"""What happens to an image between the data set and a model: normalisation, then augmentation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kaggle_digits.arrays import Floats, Images
from kaggle_digits.images.augmentation import Augmentation
from kaggle_digits.images.subset import ImageRows
from kaggle_digits.threads import split_range

CHUNK_ROWS = 512  # images resampled at a time, so that their float copies stay in the CPU's cache


@dataclass(frozen=True)
class ImagePipeline:
    """The methods import Numba, which commands that only read records must not load."""

    normalize: bool
    augment_strength: float = 1.0

    def compute_transforms(self, images: ImageRows) -> Floats:
        """Return each image's normalising matrix, as (rows, 3, 3)."""
        from kaggle_digits.images import transforms

        if not self.normalize:
            return transforms.make_identity_transforms(len(images))
        chunks = split_range(len(images), 8 * CHUNK_ROWS)
        return np.concatenate(
            [transforms.compute_normalizing_transforms(images[c]) for c in chunks]
        )

    def normalize_images(self, images: Images) -> Floats:
        """Return the images as a model sees them without augmentation, from 0 to 255."""
        from kaggle_digits.images.transforms import resample_images

        if not self.normalize:
            return images.astype(np.float32)
        return resample_images(images, self.compute_transforms(images))

    def iter_copies(
        self, images: ImageRows, augmentation: Augmentation, seed: int, random_count: int = 0
    ) -> Iterator[Floats]:
        """Yield chunks of the set's fixed copies in turn, or else of `random_count` random ones."""
        rng = np.random.default_rng(seed)
        flip_probability = 1.0 if augmentation.copies else 0.5
        for distortion in augmentation.copies or [augmentation] * random_count:
            for rows in split_range(len(images), CHUNK_ROWS):
                transforms = self.compute_transforms(chunk := images[rows])
                yield distortion.augment_images(
                    chunk, transforms, rng, self.augment_strength, flip_probability
                )
