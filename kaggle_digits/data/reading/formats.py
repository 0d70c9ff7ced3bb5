"""Which file formats are images, and which ones kdigits recognises only to refuse by name."""

import mimetypes
import re
from functools import cache

# Pillow only identifies these, or runs another program to decode them.
EXCLUDED_PILLOW_FORMATS = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
UNDECODABLE_IMAGE_SUFFIXES = (".dcm", ".dng", ".exr", ".heic", ".heif", ".jxl", ".nii", ".nii.gz")

UNPACK = "Unpack it, or repack it as a zip."
CONVERT = "Load it with {}, and save the arrays with numpy.savez(path, x=images, y=labels)."
UNSUPPORTED_FORMATS = [
    (rb"MATLAB \d", "a MATLAB file", CONVERT.format("scipy.io.loadmat")),
    (rb"\x80[\x02-\x05]", "a pickle", CONVERT.format("pickle.load if you trust its source")),
    (rb"\x89HDF", "an HDF5 file", CONVERT.format("h5py")),
    (rb"ARROW1", "an Arrow or Feather file", "Save it as Parquet."),
    (rb"PK\x03\x04|\xd0\xcf\x11\xe0", "a spreadsheet or a misnamed zip", "Save it as CSV or .zip."),
    (rb"7z\xbc\xaf", "a 7z archive", UNPACK),
    (rb"Rar!", "a RAR archive", UNPACK),
    (rb".{257}ustar", "a tar archive", UNPACK),
    (rb"\x1f\x8b", "a gzip or tar.gz archive", UNPACK),
    (rb"BZh\d1AY", "a bzip2 archive", UNPACK),
    (rb"\xfd7zXZ", "an xz archive", UNPACK),
    (rb"\x28\xb5\x2f\xfd", "a Zstandard archive", UNPACK),
]
SIGNATURE_BYTES = 512


def describe_unsupported_format(header: bytes) -> str:
    """Name the format whose signature `header` starts with, and the remedy; else return ""."""
    for signature, name, remedy in UNSUPPORTED_FORMATS:
        if re.match(signature, header, re.DOTALL):
            return f"is {name}, which kdigits does not read. {remedy}"
    return ""


@cache
def get_image_formats() -> dict[str, str]:
    """Map each suffix that Pillow decodes to its format's name."""
    from PIL import Image

    return {
        suffix: name
        for suffix, name in Image.registered_extensions().items()
        if name in Image.OPEN and name not in EXCLUDED_PILLOW_FORMATS
    } | {".mpo": "JPEG"}


def is_image_name(name: str) -> bool:
    return f".{name.rpartition('.')[2].lower()}" in get_image_formats() and "." in name


def is_undecodable_image_name(name: str) -> bool:
    """Whether a file that is not `is_image_name` is an image all the same."""
    media_type = mimetypes.guess_file_type(name)[0] or ""
    return media_type.startswith("image/") or name.lower().endswith(UNDECODABLE_IMAGE_SUFFIXES)
