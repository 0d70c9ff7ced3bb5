"""The registry of readers, by file suffix."""

from kaggle_digits.data.reading.arrays import read_idx, read_npy, read_npz
from kaggle_digits.data.reading.base import RawData, Reader, ReadOptions
from kaggle_digits.data.reading.csv import read_csv
from kaggle_digits.data.reading.files import DataFile
from kaggle_digits.data.reading.formats import (
    SIGNATURE_BYTES,
    describe_unsupported_format,
    is_image_name,
    is_undecodable_image_name,
)
from kaggle_digits.data.reading.image_files import read_image_files
from kaggle_digits.data.reading.parquet import read_parquet
from kaggle_digits.errors import UserError
from kaggle_digits.progress import ProgressCallback, ignore_progress

READERS: dict[str, Reader] = {
    ".csv": read_csv,
    ".parquet": read_parquet,
    ".npy": read_npy,
    ".npz": read_npz,
    ".idx": read_idx,
    "/": read_image_files,
    ".zip": read_image_files,
}


def get_reader(file: DataFile) -> Reader:
    """Choose by the file's suffix. A suffix that is neither registered nor an image's is CSV."""
    if reader := READERS.get(file.suffix):
        return reader
    is_image = is_image_name(file.name) or is_undecodable_image_name(file.name)
    return read_image_files if is_image else read_csv


def find_format_problem(file: DataFile) -> str:
    with file.open_stream() as stream:
        return describe_unsupported_format(stream.read(SIGNATURE_BYTES))


def read_file(
    file: DataFile, options: ReadOptions, report: ProgressCallback = ignore_progress
) -> RawData:
    reader = get_reader(file)
    if reader is read_csv and (problem := find_format_problem(file)):
        raise UserError(f"{file} {problem}")
    return reader(file, options, report)
