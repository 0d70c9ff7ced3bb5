"""Readers for NumPy's npy and npz and MNIST's IDX formats. They never unpickle."""

import math
import re
import zipfile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from kaggle_digits.arrays import Texts, Values
from kaggle_digits.data.reading.base import RawData, ReadOptions, require_pixel_limit
from kaggle_digits.data.reading.columns import Columns
from kaggle_digits.data.reading.files import DataFile
from kaggle_digits.errors import UserError
from kaggle_digits.progress import ProgressCallback

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
SPLIT = re.compile(r"(^|_)(train|test|val|valid|validation)(_|$)", re.IGNORECASE)


def read_npy(file: DataFile, options: ReadOptions, report: ProgressCallback) -> RawData:
    with file.open_stream() as stream:
        return convert_arrays(str(file), {"": _load_array(file, stream)}, options)


def read_npz(file: DataFile, options: ReadOptions, report: ProgressCallback) -> RawData:
    """Of arrays named like x_train and test_labels, read those of the split `options.role`."""
    with file.open_stream() as stream, zipfile.ZipFile(stream) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        if file.part and file.part not in members:
            raise UserError(f"{file} is not there. The arrays are: {', '.join(members)}.")
        split = "train" if options.role == "labels" else options.role
        split = match[2].lower() if (match := SPLIT.search(file.part)) else split
        names = [
            key for key in members if not (match := SPLIT.search(key)) or match[2].lower() == split
        ]
        if file.part:  # Add the label and id arrays of its split.
            column_names = {"y", *map(str.casefold, options.label_names + options.key_names)}
            column_arrays = [key for key in names if SPLIT.sub("", key).casefold() in column_names]
            names = [file.part, *(column_arrays if options.role != "labels" else [])]
        arrays = {}
        for name in names:
            with archive.open(members[name]) as member:
                arrays[SPLIT.sub("", name)] = _load_array(file, member)
    return convert_arrays(str(file), arrays, options)


def read_idx(file: DataFile, options: ReadOptions, report: ProgressCallback) -> RawData:
    with file.open_stream() as stream:
        try:
            _, _, dtype, dimensions = stream.read(4)
            shape = np.frombuffer(stream.read(4 * dimensions), ">u4").tolist()
            require_pixel_limit(file, math.prod(shape))
            values = np.frombuffer(stream.read(), IDX_TYPES[dtype]).reshape(shape)
        except (KeyError, ValueError):
            raise UserError(f"{file} is truncated, or is not IDX. Download it again.") from None
    return convert_arrays(str(file), {"": values}, options)


def convert_arrays(source: str, arrays: dict[str, Values], options: ReadOptions) -> RawData:
    """One array holds the images; those with one value per image become columns."""
    labels = {"y", *map(str.casefold, options.label_names)}
    if options.role == "labels" and len(arrays) == 1:
        arrays = {"y": next(iter(arrays.values()))}
    images = [
        name
        for name, array in arrays.items()
        if array.ndim > 1 and array.shape[1:] != (1,) and name.casefold() not in labels
    ]
    if options.role == "labels":
        pixels = np.zeros(
            (max((len(array) for array in arrays.values() if array.ndim), default=0), 0)
        )
    elif len(images) == 1:
        pixels = convert_pixels(source, arrays[images[0]])
    else:
        remedy = f'Name one, as in {options.role} = "data/file.npz/{images[0]}".' if images else ""
        contents = f"{len(images)} arrays that could be images" if images else "no array of images"
        raise UserError(f"{source} holds {contents}. {remedy or 'Save one image to a row.'}")
    columns = {}
    for name, array in arrays.items():
        if name not in images and array.ndim in (1, 2) and len(array) == len(pixels):
            column_name = options.label_names[0] if name.casefold() == "y" else name
            is_used = options.role != "train" or not options.has_label_file
            if is_used or array.size == len(array):
                columns[column_name] = _convert_column(
                    f"{source} ({name})" if name else source, array
                )
    return RawData(pixels, Columns(source, list(columns), dict(enumerate(columns.values()))))


def _convert_column(source: str, values: Values) -> Texts:
    """Convert a value for each row, or one-hot rows, to text."""
    if values.dtype.kind == "V":
        fields = ", ".join(values.dtype.names or ["raw bytes"])
        raise UserError(f"{source} is a structured array ({fields}). Save only the labels' field.")
    if values.size != len(values):
        is_one_hot = np.zeros(len(values), bool)
        if values.dtype.kind in "biuf":
            is_one_hot = ((values == 1).sum(axis=1) == 1) & ((values != 0).sum(axis=1) == 1)
        for row in np.flatnonzero(~is_one_hot)[:1]:
            raise UserError(
                f"{source}, row {row + 1}: {np.array2string(values[row], threshold=12)} is not "
                "one-hot. Give each image one label, or a row with a single 1 among zeros."
            )
        values = values.argmax(axis=1)
    try:
        return (
            (np.strings.decode(values) if values.dtype.kind == "S" else values).ravel().astype(str)
        )
    except UnicodeDecodeError:
        raise UserError(f"{source} holds bytes that are not UTF-8. Save them as text.") from None


def convert_pixels(source: str, values: Values) -> Values:
    if values.dtype.kind not in "biuf" or values.ndim > 4 or not values.size:
        raise UserError(
            f"{source} holds {values.dtype} of {values.shape}. Images are numbers of (rows, "
            "height, width), with channels or without, or of (rows, pixels)."
        )
    values = values.astype(np.uint8 if values.dtype == np.uint8 else np.float32, copy=False)
    if values.ndim == 4 and values.shape[1] <= 4 < values.shape[3]:  # channels first, as in PyTorch
        return values.transpose(0, 2, 3, 1)
    if values.ndim == 4 and values.shape[3] > 4:
        raise UserError(
            f"{source} has the shape {values.shape}: volumes, or more than 4 channels. Save 2-D "
            "images of at most 4 channels."
        )
    return values[..., None] if values.ndim == 3 else values


def _load_array(file: DataFile, stream: IO[bytes]) -> Any:
    try:
        header = (
            npy.read_array_header_1_0
            if npy.read_magic(stream) == (1, 0)
            else npy.read_array_header_2_0
        )
        shape, _, dtype = header(stream)
        require_pixel_limit(file, math.prod(shape))
        if dtype.hasobject:
            raise UserError(
                f"{file} holds Python objects, which only a pickle can store. Save numbers or "
                "text, as from array.astype(str)."
            )
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)
    except ValueError as error:
        raise UserError(
            f"{file} is truncated, or is not NumPy's ({error}). Save it again."
        ) from None
