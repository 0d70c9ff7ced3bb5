"""Small synthetic competitions. A class is a stripe angle, which an SVM learns perfectly."""

import io
import shutil
import struct
from pathlib import Path

import numpy as np
import tomlkit
from PIL import Image

import kaggle_digits as kd


def make_stripes(labels, class_count=3, side=16, seed=0):
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[:side, :side] * 20 / side
    angles = np.pi * np.asarray(labels)[:, None, None] / class_count
    waves = np.sin(x * np.cos(angles) + y * np.sin(angles) + rng.uniform(0, 1, angles.shape))
    return (128 + 90 * waves + rng.normal(0, 10, waves.shape)).clip(0, 255).astype(np.uint8)


def encode_image(pixels, image_format="PNG", **options):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def encode_tiff(pixels, extra_sample_type=0):
    """Encode (height, width, bands) uncompressed, in layouts that Pillow cannot write."""
    height, width, bands = pixels.shape
    body, entries = pixels.tobytes(), b""
    tags = {256: [width], 257: [height], 258: [8 * pixels.itemsize] * bands, 259: [1], 262: [2]}
    tags |= {273: [8], 277: [bands], 278: [height], 279: [len(body)], 284: [1]}
    tags |= {338: [extra_sample_type] * (bands - 3)} if bands > 3 else {}
    for tag, values in tags.items():
        field = struct.pack(f"<{len(values)}H", *values)
        if len(field) > 4:
            body, field = body + field, struct.pack("<I", 8 + len(body))
        entries += struct.pack("<HHI", tag, 3, len(values)) + field.ljust(4, b"\0")
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(body)) + body + directory


def write_file(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def write_rows(path, *rows):
    write_file(path, "".join(",".join(map(str, row)) + "\n" for row in rows))


def write_images(directory, images, names):
    for image, name in zip(images, names, strict=True):
        write_file(Path(directory, name), encode_image(image))


def write_competition(metric="accuracy", **data):
    Path("competition.toml").write_text(tomlkit.dumps({"metric": metric, "data": data}))


def write_class_directories(classes, metric="accuracy", row_count=30, **data):
    """Replace data/ with train/CLASS/N.png and 12 test images. Returns the test labels."""
    shutil.rmtree("data", ignore_errors=True)
    labels = np.arange(row_count + 12) % len(classes)
    images = make_stripes(labels, len(classes))
    names = [f"{classes[label]}/{row}.png" for row, label in enumerate(labels[:row_count])]
    write_images("data/train", images[:row_count], names)
    write_images("data/test", images[row_count:], [f"{row}.png" for row in range(12)])
    write_competition(metric, **data)
    return labels[row_count:]


def write_sample(*columns, value=0):
    rows = ([f"{row}.png", *[value] * len(columns)] for row in range(12))
    write_rows("data/sample_submission.csv", ["id", *columns], *rows)


def load_dataset():
    return kd.check("competition.toml").dataset
