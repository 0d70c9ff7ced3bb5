"""A network's training batches, which are augmented anew each time."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from kaggle_digits.arrays import Floats, Indices
from kaggle_digits.images.pipeline import ImagePipeline
from kaggle_digits.images.transforms import make_identity_transforms
from kaggle_digits.models.base import TrainingSet

# Batch normalisation's running statistics need about this many steps to lose their initial values.
MIN_STEPS = 60
PREFETCH_BATCHES = 4

Batch = tuple[Floats, Indices]


def make_batches(
    pipeline: ImagePipeline, training: TrainingSet, batch_size: int, epochs: int
) -> tuple[Iterator[Batch], int]:
    """Return an infinite iterator of batches, and the number of steps in an epoch."""
    images, labels, augmentation = training.images, training.labels, training.augmentation
    transforms = pipeline.compute_transforms(images)
    if copy_count := len(augmentation.copies):
        copies = pipeline.iter_copies(images, augmentation, training.seed)
        chunks = [chunk.round().astype(np.uint8) for chunk in copies]
        identities = make_identity_transforms(len(images) * copy_count)
        transforms = np.concatenate([transforms, identities])
        images, labels = np.concatenate([images[:], *chunks]), np.tile(labels, 1 + copy_count)
    batch_size = max(min(batch_size, len(labels) * epochs // MIN_STEPS, len(labels)), 2)
    step_count, rng = len(labels) // batch_size, np.random.default_rng(training.seed)

    def load_images(rows: Indices) -> Floats:
        if not pipeline.normalize and (copy_count or not augmentation.changes_images):
            return images[rows].astype(np.float32)
        strength = pipeline.augment_strength
        return augmentation.augment_images(images[rows], transforms[rows], rng, strength)

    def iter_batches() -> Iterator[Batch]:
        while True:
            order = rng.permutation(len(labels))[: step_count * batch_size]
            for rows in order.reshape(step_count, batch_size):
                yield load_images(rows), labels[rows]

    return iter_batches(), step_count


def prefetch_batches(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Yield the same batches, prepared in a thread while a GPU trains on the earlier ones."""
    with ThreadPoolExecutor(1) as thread:
        pending = deque(thread.submit(next, batches) for _ in range(PREFETCH_BATCHES))
        while True:
            pending.append(thread.submit(next, batches))
            yield pending.popleft().result()
