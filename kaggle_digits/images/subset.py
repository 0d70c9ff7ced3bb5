"""Selected rows of an image array, which are copied only a batch at a time."""

from dataclasses import dataclass
from typing import Any

from kaggle_digits.arrays import Images, Indices, Mask, compute_hash
from kaggle_digits.threads import split_range

HASH_CHUNK_ROWS = 4096


@dataclass(frozen=True)
class ImageSubset:
    """Reads like `source[rows]`, where `source` is usually a memory map that workers share."""

    source: Images
    rows: Indices

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.source.shape[1:])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: slice | Indices | Mask) -> Images:
        return self.source[self.rows[selection]]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Images:
        return self[:]


ImageRows = Images | ImageSubset


def hash_images(images: ImageRows) -> str:
    chunks = split_range(len(images), HASH_CHUNK_ROWS)
    return compute_hash(*(compute_hash(images[rows]) for rows in chunks))
