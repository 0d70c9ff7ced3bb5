"""Practice competitions, and the only code that reads test answers."""

from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from kaggle_digits.arrays import Images, Indices
from kaggle_digits.data.dataset import Dataset
from kaggle_digits.data.labels.ids import find_class_indices
from kaggle_digits.data.labels.template import read_answers
from kaggle_digits.data.reading.columns import DIRECTORY_COLUMN
from kaggle_digits.data.reading.files import DataFile, find_file
from kaggle_digits.data.reading.sources import DataSources
from kaggle_digits.errors import RunError, UserError
from kaggle_digits.keras_backend import use_keras_defaults
from kaggle_digits.output_suppression import suppress_output
from kaggle_digits.storage import open_atomic

Practice = Literal["sample", "mnist", "fashion"]

TRAINING_ROWS = {"sample": 4000, "mnist": 42_000, "fashion": 60_000}
FILES = ("train.csv", "test.csv", "sample_submission.csv", "answers.csv")


def load_practice_images(name: Practice) -> tuple[Images, Indices]:
    """Return images of shape (rows, 28, 28) and their labels, training rows first."""
    if name == "sample":
        with np.load(Path(__file__).with_name("mnist_sample.npz")) as sample:
            return sample["images"], sample["labels"]
    try:
        with suppress_output(), use_keras_defaults() as keras:
            parts = (
                keras.datasets.mnist if name == "mnist" else keras.datasets.fashion_mnist
            ).load_data()
    except Exception as error:  # Keras raises a bare Exception when a download fails
        raise RunError(
            f"Cannot fetch {name}: {error}. `--practice sample` works offline."
        ) from None
    images, labels = (np.concatenate(part) for part in zip(*parts, strict=True))
    # Kaggle's digits are MNIST reshuffled; Fashion-MNIST keeps its own split.
    order = np.random.default_rng(0).permutation(len(labels)) if name == "mnist" else slice(None)
    return images[order], labels[order]


def write_practice(directory: Path, name: Practice) -> list[Path]:
    """Write files in Kaggle's layout, unless `directory` has data, and return their paths."""
    if any(find_file(directory / file, file.removesuffix(".csv")) for file in FILES):
        return []
    images, labels = load_practice_images(name)
    split = TRAINING_ROWS[name]
    pixels = {
        f"pixel{index}": column for index, column in enumerate(images.reshape(len(images), -1).T)
    }
    ids = np.arange(1, len(labels) - split + 1)
    tables = [
        pa.table({"label": labels} | pixels)[:split],
        pa.table(pixels)[split:],
        pa.table({"ImageId": ids, "Label": 0 * ids}),
        pa.table({"ImageId": ids, "Label": labels[split:]}),
    ]
    for name_of_file, table in zip(FILES, tables, strict=True):
        with open_atomic(directory / name_of_file) as file:
            file.write(f"{','.join(table.column_names)}\n".encode())  # which Arrow would quote
            arrow_csv.write_csv(table, file, arrow_csv.WriteOptions(include_header=False))
    return [directory / file for file in FILES]


def load_answers(sources: DataSources, dataset: Dataset) -> Indices | None:
    """Load labels from answers.csv or the test file. An unknown class is len(classes)."""
    classes = dataset.training.classes.tolist()
    if (path := sources.answers_path).is_file():
        labels = read_answers(DataFile(path), dataset.template)
    else:
        columns = sources.load_role("test", dataset.test_options).columns
        if sources.file_hashes["test"] != dataset.test_file_hash:
            raise UserError(f"{columns.file} has changed since it was read. Submit again.")
        if (column := columns.find_column([DIRECTORY_COLUMN, *sources.label_names])) is None:
            return None
        if (
            DIRECTORY_COLUMN in columns.names
            and find_class_indices(columns.cells[column], classes).min() < 0
        ):
            return None
        if len(set(labels := columns.get_values(column)[dataset.test_order])) == 1:  # placeholders
            return None
    indices, column_classes = find_class_indices(labels, classes), dataset.template.column_classes
    if len(column_classes) == 1 and indices.max() < 0 and set(labels.tolist()) <= {"0", "1"}:
        # The labels are indicators of the positive class.
        return np.where(labels == "1", column_classes[0], 1 - column_classes[0])
    return np.where(indices < 0, len(classes), indices)
