"""Type aliases and hashing for NumPy arrays."""

from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

Images = NDArray[np.uint8]  # (rows, height, width, channels)
Floats = NDArray[np.floating[Any]]
Values = NDArray[Any]  # raw pixel values: any numeric dtype, one image per row
Indices = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Texts = NDArray[np.str_]
Weights = list[Floats]  # of a network, in layer order
Shape = tuple[int, int, int]  # height, width, channels


def compute_hash(*parts: NDArray[Any] | str) -> str:
    """Return a 64-bit content hash as hexadecimal text."""
    hasher = xxhash.xxh3_64()
    for part in parts:
        if isinstance(part, str):
            hasher.update(part.encode(errors="surrogateescape") + b"\0")
        else:
            hasher.update(f"{part.shape}{part.dtype}".encode())
            hasher.update(np.ascontiguousarray(part).data)
    return hasher.hexdigest()


def hash_rows(images: Images) -> NDArray[np.uint64]:
    """Return a 64-bit content hash of each image."""
    hashes = (xxhash.xxh3_64_intdigest(image.tobytes()) for image in images)
    return np.fromiter(hashes, np.uint64, len(images))


def compute_softmax(logits: Floats) -> Floats:
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)
