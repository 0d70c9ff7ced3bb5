"""The `[data]` and `[folds]` tables of competition.toml."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from kaggle_digits.images.augmentation import Pair
from kaggle_digits.settings import Settings


def _normalize_path(path: str) -> str:
    if not path.isprintable():  # in double quotes, the \t of "data\train.csv" is a tab
        raise ValueError(f"a backslash turned this into {path!r}. Write it with forward slashes.")
    return path.replace("\\", "/")


def _validate_ascending(bounds: list[float]) -> list[float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("the first value must be the lower, as in [0, 255].")
    return bounds


FilePath = Annotated[str, Field(min_length=1), AfterValidator(_normalize_path)]


class DataSettings(Settings):
    train: FilePath = "data/train.csv"
    """The labelled images: CSV, Parquet, npy, npz, IDX, or image files in a directory or a zip."""
    train_labels: FilePath | None = None
    """A separate label file: a table of ids and labels, or one label per row."""
    test: FilePath = "data/test.csv"
    """The test images, in any of those formats. Optional for tuning."""
    sample_submission: FilePath = "data/sample_submission.csv"
    """Defines a submission's header and ids. The default file is optional."""
    label_column: str | None = None
    """The label column, unless it is `label`, `class`, `target` or named in the sample. Without a
    header, `"first"` or `"last"`.
    """
    id_column: str | None = None
    """The id column, unless it is `id`, `ImageId` or named in the sample."""
    positive_class: str | int | bool | None = None
    """Of two classes, the one whose probability a submission's single column holds. Required unless
    they are 0 and 1, or true and false, or the sample's column is named after one."""
    height: int | None = Field(None, ge=1)
    """Image height. Give it with `width` unless the images are square. Images are resized."""
    width: int | None = Field(None, ge=1)
    """Image width."""
    channels: int | None = Field(None, ge=1, le=4)
    """1 for greyscale, 3 for colour. Unset, it is inferred from the images or the column count."""
    channel_order: Literal["last", "first"] | None = None
    """Columns are RGBRGB... (last), or all R, then G, then B (first). Unset, it is the order that
    gives smooth images.
    """
    pixel_range: Annotated[list[float], Pair, AfterValidator(_validate_ascending)] | None = None
    """The values for black and white, as `[low, high]`. Unset, it is inferred from the training
    images.
    """
    invert: bool | None = None
    """Invert intensities. Unset, only a dark foreground on a plain light background is inverted."""


class FoldSettings(Settings):
    count: int = Field(5, ge=2, le=50)
    """The number of stratified cross-validation folds. A trial is scored on the first `tune.folds`.
    """
    seed: int = Field(0, ge=0, lt=2**31)
    """The random seed of the split."""
    group_column: str | None = None
    """Rows that share a value in this column, of `train` or `train_labels`, share a fold."""
