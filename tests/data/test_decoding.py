"""Every input file is decoded without loss, or is reported by name."""

import io
import os
import pickle
import shutil
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from PIL.TiffImagePlugin import ImageFileDirectory_v2
from scipy.io import savemat

import kaggle_digits as kd
from tests import conftest
from tests.synthetic import (
    encode_image,
    encode_tiff,
    load_dataset,
    make_stripes,
    write_class_directories,
    write_competition,
    write_file,
)

LABELS = np.arange(30) % 3
IMAGES = make_stripes(LABELS)
COLOUR = np.stack([IMAGES, IMAGES // 2, IMAGES // 3], axis=3)


@pytest.fixture(autouse=True)
def no_data(root):
    shutil.rmtree("data")
    Path("data").mkdir()


def write_encoded(contents, suffix):
    for row, content in enumerate(contents):
        write_file(f"data/train/{row % 3}/{row}.{suffix}", content)


def test_every_suffix_that_pillow_decodes_is_read_and_other_files_are_counted():
    for row, image in enumerate(COLOUR):
        suffix, image_format = [("jfif", "JPEG"), ("jpe", "JPEG"), ("avif", "AVIF")][row % 3]
        write_file(f"data/train/{suffix}/{row}.{suffix}", encode_image(image, image_format))
    for name in ("jpe/notes.txt", "jpe/unnamed", "jpe/Thumbs.db", "jpe/.hidden"):
        write_file(f"data/train/{name}", "text")
    overview = kd.check("competition.toml")
    assert overview.class_counts.tolist() == [10, 10, 10]
    assert overview.notes == [
        "2 files are skipped, having no image suffix: jpe/notes.txt, jpe/unnamed."
    ]


def encode_pages():
    return encode_image(
        IMAGES[0], "TIFF", save_all=True, append_images=[Image.fromarray(IMAGES[1])]
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.tif", encode_pages(), "has 2 frames or pages"),
        ("x.heic", b"\0\0\0\x18ftypheic", "image format that Pillow does not decode"),
        ("x.tif", encode_tiff(600 + COLOUR[0].astype("<u2")), "has 16-bit colour"),
        ("x.ppm", b"P6 1 1 65535\n" + bytes(6), "has 16-bit colour"),
        ("x.tif", encode_tiff(np.zeros((16, 16, 13), "<u2")), "is a TIFF with 13 bands"),
        ("x.tif", encode_tiff(np.zeros((16, 16, 4), "u1")), "has 4 bands, of which Pillow"),
        (os.fsdecode(b"caf\xe9.png"), encode_image(IMAGES[0]), "has a name that is not UTF-8"),
    ],
    ids=["pages", "HEIC", "16-bit TIFF", "16-bit PPM", "13 bands", "4 bands", "Latin-1 name"],
)
def test_a_file_that_would_be_degraded_is_refused_by_name(name, content, message):
    write_encoded(map(encode_image, IMAGES), "png")
    write_file(f"data/train/0/{name}", content)
    with pytest.raises(kd.UserError, match=f"train/0/.*{name[-4:]} .*{message}"):
        load_dataset()


def test_an_unreadable_class_directory_is_an_error(monkeypatch):
    def deny_access(path, scan=os.scandir):
        if str(path).endswith("bee"):
            raise PermissionError(13, "Permission denied", path)
        return scan(path)

    write_class_directories(["ant", "bee", "cat"])
    monkeypatch.setattr(os, "scandir", deny_access)
    with pytest.raises(kd.UserError, match=r"Permission denied.*bee"):
        load_dataset()


def test_all_corrupt_files_are_listed_at_once():
    write_encoded(
        (b"" if row in (4, 17, 29) else encode_image(IMAGES[row]) for row in range(30)), "png"
    )
    with pytest.raises(kd.UserError, match=r"(?s)1/4.png.*2/17.png.*2/29.png"):
        load_dataset()


@pytest.mark.parametrize("separator", ["/", "\\"])
def test_zip_names_are_utf8_without_the_flag_and_may_have_backslashes(separator):
    class UnflaggedInfo(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(), self.flag_bits

    with zipfile.ZipFile("data/train.zip", "w") as archive:
        for row, image in enumerate(IMAGES):
            name = separator.join(["train", "aé猫"[row % 3], f"{row}.png"])
            archive.writestr(UnflaggedInfo(name), encode_image(image))
    assert load_dataset().training.classes.tolist() == list("aé猫")


def test_light_strokes_on_a_transparent_background_are_kept():
    digits = conftest.IMAGES[:40]
    write_encoded((encode_image(digit, transparency=0) for digit in digits[:30]), "png")
    for row, digit in enumerate(digits[30:] // 3):  # dim, so alone they would get a white backdrop
        write_file(f"data/test/{row}.png", encode_image(digit, transparency=0))
    dataset = load_dataset()
    assert np.array_equal(dataset.training.images[..., 0], digits[:30])
    assert np.array_equal(dataset.test_images[..., 0], digits[30:] // 3)


def test_a_fourth_band_that_is_tagged_as_alpha_is_data_with_four_channels():
    bands = np.concatenate([COLOUR, COLOUR[..., :1] % 3], axis=3)
    write_encoded((encode_tiff(image, 2) for image in bands), "tif")
    write_competition(channels=4)
    assert np.array_equal(load_dataset().training.images, bands)


@pytest.mark.parametrize(
    ("values", "settings"),
    [(IMAGES.astype(np.int32), {}), (IMAGES.astype(np.uint16) * 16, {"pixel_range": [0, 4080]})],
    ids=["int32", "12 bits with pixel_range"],
)
def test_integer_tiffs_keep_their_levels(values, settings):
    write_encoded((encode_image(image, "TIFF") for image in values), "tif")
    write_file("data/test/0.png", encode_image(IMAGES[0]))
    write_competition(**settings)
    dataset = load_dataset()
    assert np.array_equal(dataset.training.images[..., 0], IMAGES)
    assert np.array_equal(dataset.test_images[..., 0], IMAGES[:1])


def test_a_jpeg_whose_exif_resolution_is_text_is_oriented():
    tags = ImageFileDirectory_v2()
    tags.tagtype[0x011A] = 2  # ASCII
    tags[0x011A], tags[0x0112], tags[0x0128] = "72 dpi", 3, 2
    exif = b"Exif\0\0II*\0\x08\0\0\0" + tags.tobytes(8)
    write_encoded(
        (encode_image(i[::-1, ::-1], "JPEG", exif=exif, quality=100) for i in IMAGES), "jpg"
    )
    assert abs(load_dataset().training.images[..., 0].astype(int) - IMAGES).max() <= 3


def test_nested_lists_in_parquet_keep_their_shape():
    images = IMAGES.reshape(30, 8, 32)
    pd.DataFrame({"image": images.tolist(), "label": LABELS}).to_parquet("data/train.parquet")
    assert np.array_equal(load_dataset().training.images[..., 0], images)


def test_parquet_may_have_bytes_lists_and_float16():
    table = pd.DataFrame(IMAGES.reshape(30, -1)).add_prefix("pixel").astype({"pixel0": "float16"})
    boxes = [[1] * (row % 4) for row in range(30)]
    table.assign(label=LABELS, thumbnail=b"\xff\xd8", boxes=boxes).to_parquet("data/train.parquet")
    assert np.array_equal(load_dataset().training.images[..., 0], IMAGES)


def test_volumes_and_tabular_features_are_not_images():
    np.savez("data/train.npz", x=IMAGES[..., None].repeat(16, axis=3), y=LABELS)
    with pytest.raises(kd.UserError, match="volumes, or more than 4 channels"):
        load_dataset()
    names = [f"{family}{index}" for family in ("margin", "shape", "texture") for index in range(64)]
    table = pd.DataFrame(IMAGES.reshape(30, -1)[:, :192], columns=names).assign(label=LABELS)
    table.to_csv("data/train.csv", index=False)
    with pytest.raises(
        kd.UserError, match=r"marginN, shapeN, textureN are not pixels.*train_labels"
    ):
        load_dataset()


def test_glyphs_that_touch_the_border_are_not_photographs(kdigits):
    glyphs = np.zeros((40, 28, 28), np.uint8)
    for row, glyph in enumerate(glyphs):
        glyph[: 5 + row % 3], glyph[:, :6] = 2 * [190 + row]
        glyphs[row] = np.rot90(glyph, row % 4).copy()
    np.savez("data/train.npz", x=glyphs, y=np.arange(40) % 4)
    assert "shapes on a plain" in kdigits("check", "competition.toml")[1]


def write_tar(path):
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("train.csv"), io.BytesIO())


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize(
    ("name", "write", "format_name"),
    [
        ("train.mat", lambda path: savemat(path, {"X": IMAGES}), "MATLAB file"),
        ("train.pkl", lambda path: write_file(path, pickle.dumps(IMAGES)), "pickle"),
        ("train.7z", lambda path: write_file(path, b"7z\xbc\xaf\x27\x1c"), "7z archive"),
        ("train.tar.gz", write_tar, "tar archive"),
    ],
)
def test_an_unsupported_format_is_named(name, write, format_name, is_named):
    write(f"data/{name}")
    write_competition(**{"train": f"data/{name}"} if is_named else {})
    with pytest.raises(kd.UserError, match=f"{name} is a {format_name}"):
        load_dataset()


def test_resizing_cannot_exceed_the_pixel_limit(monkeypatch):
    monkeypatch.setattr("kaggle_digits.data.reading.base.MAX_PIXELS", 100_000)
    np.savez("data/train.npz", x=IMAGES, y=LABELS)
    write_competition(height=100, width=100)
    with pytest.raises(kd.UserError, match="300,000 pixels, over the limit"):
        load_dataset()


def test_one_huge_cell_in_an_ignored_column_takes_little_memory():
    table = pd.DataFrame(conftest.IMAGES[:500, ::4, ::4].reshape(500, -1)).add_prefix("pixel")
    notes = ["x" * 100_000, *[""] * 499]
    table.assign(label=np.arange(500) % 2, note=notes).to_csv("data/train.csv", index=False)
    tracemalloc.start()
    try:
        load_dataset()
        assert tracemalloc.get_traced_memory()[1] < 100e6  # the column alone took 200 MB
    finally:
        tracemalloc.stop()


def test_a_large_image_fits_in_one_csv_cell():
    images = make_stripes(LABELS[:10], side=128)[..., None].repeat(3, axis=3)
    cells = [" ".join(map(str, image.ravel())) for image in images]
    pd.DataFrame({"label": np.arange(10) % 2, "pixels": cells}).to_csv(
        "data/train.csv", index=False
    )
    write_competition(channel_order="last")
    assert np.array_equal(load_dataset().training.images, images)


def test_light_and_dark_strokes_on_transparency_both_survive():
    digits = conftest.IMAGES[:30]
    colours = np.where(np.arange(30) % 4, 255, 0).astype(np.uint8)[:, None, None] + 0 * digits
    write_encoded(map(encode_image, np.stack([colours, digits], axis=3)), "png")
    assert np.ptp(load_dataset().training.images, axis=(1, 2, 3)).min() > 120


def test_a_declared_range_is_in_the_files_own_values_and_needs_one_bit_depth():
    write_encoded(map(encode_image, IMAGES.astype(np.uint16)), "png")
    write_competition(pixel_range=[0, 255])
    assert np.array_equal(load_dataset().training.images[..., 0], IMAGES)
    write_competition(pixel_range=[0, 4095])
    write_file("data/train/0/other.png", encode_image(IMAGES[0]))
    with pytest.raises(kd.UserError, match=r"other.png has 8 bits and 0/0.png has 16"):
        load_dataset()


def test_an_undecodable_image_outside_the_data_is_ignored():
    write_class_directories(["ant", "bee", "cat"])
    write_file("data/docs/logo.svg", "<svg/>")
    shutil.make_archive("all", "zip", "data")
    write_competition(train="all.zip", test="all.zip")
    assert len(load_dataset().test_images) == 12
