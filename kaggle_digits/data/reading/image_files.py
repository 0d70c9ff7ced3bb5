"""Image files, in a directory or a zip."""

import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from os.path import commonprefix
from typing import Any

import numpy as np

from kaggle_digits.arrays import Values
from kaggle_digits.data.reading.base import RawData, ReadOptions, require_pixel_limit
from kaggle_digits.data.reading.columns import DIRECTORY_COLUMN, FILE_COLUMN, Columns
from kaggle_digits.data.reading.files import (
    DataFile,
    list_visible_members,
    open_zip,
    require_size_limit,
)
from kaggle_digits.data.reading.formats import is_image_name, is_undecodable_image_name
from kaggle_digits.data.reading.image_decoding import (
    ImageError,
    choose_backdrop,
    convert_to_array,
    get_bit_depth,
    measure_foreground,
    open_image,
)
from kaggle_digits.errors import UserError
from kaggle_digits.progress import Progress, ProgressCallback
from kaggle_digits.threads import map_in_threads, split_range

MAX_LISTED_FILES = 50  # in one error message
SPLITS = re.compile(r"train|test|val")
MAX_INFERRED_SIDE = 128  # larger images need an explicit height and width


class ImageCollection:
    """The image files of a directory or zip, in natural sort order of their names."""

    def __init__(self, file: DataFile, names: list[str], role: str, opener: Callable[[str], Any]):
        self.file, self._opener = file, opener
        if file.part:
            names = [name for name in names if name.startswith(f"{file.part}/")]
        others = [name for name in names if not is_image_name(name)]
        names = list(filter(is_image_name, names))
        root = _find_common_directory(names)
        top_directories = {name.removeprefix(root).partition("/")[0].lower() for name in names}
        # One archive holds both train/ and test/.
        if role in top_directories and all(map(SPLITS.match, top_directories)):
            names = [
                name for name in names if name.removeprefix(root).lower().startswith(f"{role}/")
            ]
        self._root = _find_common_directory(names)
        self.skipped = [name for name in others if name.startswith(self._root if names else "")]
        self.raise_errors(
            dict.fromkeys(
                filter(is_undecodable_image_name, self.skipped),
                "is in an image format that Pillow does not decode. Convert it to PNG.",
            )
            | {
                name: "has a name that is not UTF-8. Rename it."
                for name in names
                if not name.isascii() and re.search("[\ud800-\udfff]", name)
            }
        )
        if not names:
            raise UserError(f"{file} holds no image file, such as a .png or a .jpg.")
        self.names = sorted(names, key=_get_natural_sort_key)

    @classmethod
    @contextmanager
    def open_file(cls, file: DataFile, role: str) -> Iterator["ImageCollection"]:
        if file.suffix == "/":
            yield cls(file, file.list_names(), role, lambda name: f"{file.path}/{name}")
        elif file.suffix == ".zip":
            with file.open_stream() as stream:
                # In a nested zip, each backward seek would restart decompression.
                archive = open_zip(file, io.BytesIO(stream.read()) if file.members else stream)
                require_size_limit(file, sum(member.file_size for member in archive.infolist()))
                yield cls(
                    file,
                    list_visible_members(file, archive),
                    role,
                    lambda n: io.BytesIO(archive.read(n)),
                )
        else:
            yield cls(DataFile(file.path.parent), [file.path.name], role, lambda _: file.path)

    def to_columns(self) -> Columns:
        """Return each image's path relative to the common root, and its directory."""
        names = [name.removeprefix(self._root) for name in self.names]
        directories = [name.rpartition("/")[0] for name in names]
        return Columns(
            str(self.file),
            [FILE_COLUMN, DIRECTORY_COLUMN],
            {0: np.array(names), 1: np.array(directories)},
        )

    @contextmanager
    def open_image(self, name: str, channels: int | None = None) -> Iterator[Any]:
        """Raises ImageError."""
        try:
            source = self._opener(name)
        except (zipfile.BadZipFile, zlib.error) as error:
            raise ImageError(f"cannot be unpacked ({error}). Replace it.") from None
        with open_image(source, channels) as image:
            yield image

    def raise_errors(self, errors: dict[str, str]) -> None:
        """Report every file in `errors` at once, if there is any."""
        lines = [
            f"{self._format_path(name)} {errors[name]}"
            for name in sorted(errors, key=_get_natural_sort_key)
        ]
        if len(lines) > MAX_LISTED_FILES:
            lines[MAX_LISTED_FILES:] = [f"And {len(lines) - MAX_LISTED_FILES:,} more files."]
        if lines:
            raise UserError("\n".join(lines).encode(errors="backslashreplace").decode())

    def _format_path(self, name: str) -> str:
        return f"{str(self.file).removesuffix(f'/{self.file.part}')}/{name}"


def read_image_files(file: DataFile, options: ReadOptions, report: ProgressCallback) -> RawData:
    with ImageCollection.open_file(file, options.role) as collection:
        return decode_images(collection, options, report)


def decode_images(
    collection: ImageCollection, options: ReadOptions, report: ProgressCallback
) -> RawData:
    size, colour, backdrop = _infer_decoding(collection, options)
    names, decoded_count, errors = collection.names, 0, {}
    require_pixel_limit(collection.file, len(names) * size[0] * size[1] * (3 if colour else 1))
    file_sizes, bit_depths = np.zeros((len(names), 2), int), np.zeros(len(names), int)

    def decode_chunk(rows: slice) -> Values:
        nonlocal decoded_count
        images = []
        for row, name in enumerate(names[rows], rows.start):
            try:
                with collection.open_image(name, options.channels) as image:
                    images.append(convert_to_array(image, size, options.channels, backdrop))
                    file_sizes[row] = image.height, image.width
                    bit_depths[row] = get_bit_depth(image)
            except ImageError as error:
                errors[name] = str(error)
        report(Progress("image", decoded_count := decoded_count + len(images), len(names)))
        stack = np.stack(np.broadcast_arrays(*images)) if images else np.zeros((0, 1))
        return stack[..., :1] if (stack == stack[..., :1]).all() else stack

    parts = map_in_threads(decode_chunk, split_range(len(names), 500))
    collection.raise_errors(errors)
    channels = options.channels or max(part.shape[3] for part in parts)
    return RawData(
        np.concatenate([np.broadcast_to(part, (*part.shape[:3], channels)) for part in parts]),
        collection.to_columns(),
        file_sizes=file_sizes,
        bit_depths=bit_depths,
        backdrop=-1 if backdrop is None else backdrop,
        skipped_files=np.array(collection.skipped, str),
    )


def _infer_decoding(
    collection: ImageCollection, options: ReadOptions
) -> tuple[tuple[int, int], bool, int | None]:
    """Infer the size, whether there is colour, and the backdrop from a sample of the files."""
    sizes, colour, foregrounds = Counter[tuple[int, int]](), False, []
    for name in collection.names[:: 1 + len(collection.names) // 200]:
        with suppress(ImageError), collection.open_image(name, options.channels) as image:
            sizes[image.height, image.width] += 1
            colour |= image.mode not in ("1", "L") and options.channels != 1
            foregrounds += [measure_foreground(image)] if options.role == "train" else []
    backdrop = choose_backdrop(foregrounds) if options.role == "train" else options.backdrop
    if options.size or not sizes:  # no file opens, which decoding will report
        return options.size or (1, 1), colour, backdrop
    (height, width), count = sizes.most_common(1)[0]
    if count < sizes.total() / 4:
        height, width = np.median(list(sizes.elements()), axis=0).astype(int).tolist()
    if height * width > MAX_INFERRED_SIDE**2:
        raise UserError(
            f"The images in {collection.file} are about {height}x{width}, and kdigits is for "
            "small ones. Set height and width (32, for example) under [data] in competition.toml "
            "to resize them."
        )
    return (height, width), colour, backdrop


def _find_common_directory(names: list[str]) -> str:
    return "".join(commonprefix(names).rpartition("/")[:2])  # noqa: RUF071


def _get_natural_sort_key(name: str) -> tuple[list[Any], str]:
    parts = re.split(r"(\d+)", name.rpartition("/")[2].rpartition(".")[0])
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name
