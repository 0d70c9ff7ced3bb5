"""Images as PNG, and `preview`."""

import io
from dataclasses import dataclass

import numpy as np

from kaggle_digits.arrays import Floats, Images
from kaggle_digits.config.experiment import Experiment
from kaggle_digits.data.dataset import TrainingData
from kaggle_digits.html_repr import HtmlRepr
from kaggle_digits.ui.blocks import ImageBlock, Page

ZOOM = 4
PREVIEW_CLASSES, PREVIEW_COPIES = 10, 6
TERMINAL_ROWS = 4
PREVIEW_SIGNATURE = "kdigits preview"


def is_preview(content: bytes) -> bool:
    return f"tEXtSoftware\0{PREVIEW_SIGNATURE}".encode() in content


def encode_png(image: Images | Floats) -> bytes:
    from PIL import Image

    pixels = np.asarray(image).round().clip(0, 255).astype(np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., 0]).save(file, "PNG")
    return file.getvalue()


@dataclass(frozen=True, repr=False)
class Gallery(HtmlRepr):
    """One image per class, in each variant that the model trains on."""

    labels: list[str]
    variants: list[tuple[str, Floats]]  # a caption, and that variant of every image

    def __repr__(self) -> str:
        return f"<Gallery of {len(self.labels)} images in {len(self.variants)} variants>"

    def to_png(self) -> bytes:
        from PIL import Image, ImageDraw, PngImagePlugin

        grid = np.stack([images for _, images in self.variants], axis=1)
        side = max(1, 28 * ZOOM // grid.shape[3])
        grid = grid.repeat(side, axis=2).repeat(side, axis=3)
        grid = np.pad(grid, [(0, 0), (0, 0), (2, 2), (2, 2), (0, 0)], constant_values=255)
        sheet = np.pad(
            np.vstack([np.hstack(row) for row in grid]),
            [(20, 0), (0, 0), (0, 0)],
            constant_values=255,
        )
        page, file = Image.open(io.BytesIO(encode_png(sheet))).convert("RGB"), io.BytesIO()
        for column, (caption, _) in enumerate(self.variants):
            ImageDraw.Draw(page).text(
                (column * grid.shape[3] + 4, 3), caption, "black", font_size=13
            )
        (text_chunks := PngImagePlugin.PngInfo()).add_text("Software", PREVIEW_SIGNATURE)
        page.save(file, "PNG", pnginfo=text_chunks)
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.to_png()

    def to_page(self) -> Page:
        count = len(self.labels)
        for row in np.linspace(0, count - 1, min(TERMINAL_ROWS, count), dtype=int):
            (_, originals), *others = self.variants
            first = f"label {self.labels[row]}", originals[row]
            yield ImageBlock([first, *((caption, images[row]) for caption, images in others)])


def build_gallery(experiment: Experiment, training: TrainingData) -> Gallery:
    experiment = experiment.adapt_to_data(training)
    config = experiment.build_config(experiment.get_default_params())
    rows = np.unique(training.labels, return_index=True)[1][:PREVIEW_CLASSES]
    images, model, augmentation = training.images[rows], config.trainable_model, config.augmentation
    variants = [("original", images.astype(np.float32))]
    if model.normalize:
        variants.append(("normalised", model.pipeline.normalize_images(images)))
    if augmentation.changes_images:
        copies = model.pipeline.iter_copies(
            images, augmentation, config.seed, random_count=PREVIEW_COPIES
        )
        caption = "copy" if augmentation.copies else "augmented"
        variants += [(f"{caption} {index}", copy) for index, copy in enumerate(copies, 1)]
    return Gallery(training.classes[: len(rows)].tolist(), variants)
