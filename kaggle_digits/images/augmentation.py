"""Augmentation sets: their settings, and sampling images from them."""

from functools import cache
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from kaggle_digits.arrays import Floats, Images
from kaggle_digits.settings import Settings

MAX_COPIES = 100
ELASTIC_GRID_POINTS = 5  # along each side of the elastic grid

Pair = Field(min_length=2, max_length=2)


class Distortion(Settings):
    """The augmentation amounts. Values within them are sampled independently for each image."""

    rotate_degrees: float = Field(0.0, ge=0, le=180)
    """Maximum rotation, in either direction."""
    rotate_min_degrees: float = Field(0.0, ge=0, le=180)
    """Minimum rotation, in either direction."""
    shift_pixels: float = Field(0.0, ge=0, le=64)
    """Maximum translation along each axis."""
    rounded: bool = False
    """Round each shift to whole pixels, so that it does not blur the image."""
    move_pixels: Annotated[list[float], Pair] = [0.0, 0.0]
    """A fixed translation, as `[right, down]`."""
    zoom: float = Field(0.0, ge=0, le=0.5)
    """Maximum change of scale along each axis, as a fraction."""
    crop: Annotated[list[Annotated[float, Field(gt=0, le=1)]], Pair] = [1.0, 1.0]
    """Centre-crop to a fraction between these two, and resize back."""
    shear: float = Field(0.0, ge=0, le=1)
    """Maximum shear, in horizontal pixels per vertical pixel."""
    elastic_pixels: float = Field(0.0, ge=0, le=16)
    """Elastic distortion: the standard deviation of a 5x5 grid of displacements."""
    noise: float = Field(0.0, ge=0, le=1)
    """Fraction of the pixels replaced by uniform noise."""
    erase: float = Field(0.0, ge=0, le=1)
    """Random erasing: the side of a square blanked in half of the images, as a fraction."""
    flip: bool = False
    """Mirror half of the images left to right (all of them, in a fixed copy)."""

    @model_validator(mode="after")
    def _validate_ranges(self) -> Self:
        if self.rotate_min_degrees > self.rotate_degrees:
            raise ValueError("rotate_min_degrees is above rotate_degrees. Raise rotate_degrees.")
        if self.crop[0] > self.crop[1]:
            raise ValueError(f"crop is not in ascending order. Write {self.crop[::-1]}.")
        return self

    @property
    def changes_images(self) -> bool:
        return bool(self.model_dump(exclude_defaults=True, exclude={"rounded"}))

    def augment_images(
        self,
        images: Images,
        transforms: Floats,
        rng: np.random.Generator,
        strength: float = 1.0,
        flip_probability: float = 0.5,
    ) -> Floats:
        """Apply `transforms` and then a random distortion, whose amounts scale with `strength`."""
        # Deferred, as it imports Numba.
        from kaggle_digits.images.transforms import resample_images

        count, height, width, _ = images.shape
        displacement_field = None
        if self.elastic_pixels:
            grid = rng.standard_normal((count * 2, ELASTIC_GRID_POINTS**2), np.float32)
            grid *= self.elastic_pixels * strength
            displacement_field = (grid @ _build_interpolation_matrix(height, width)).reshape(
                count, 2, -1
            )
        augmented = resample_images(
            images,
            transforms @ self.sample_transforms(count, rng, strength, flip_probability),
            displacement_field,
        )
        if self.noise:
            is_noise = rng.random(augmented.shape, np.float32) < self.noise * strength
            augmented[is_noise] = rng.uniform(0, 255, is_noise.sum())
        if self.erase:
            centres, half_side = rng.random((count, 2)), self.erase * strength / 2
            chances = rng.random((count,)).tolist()
            edges = np.hstack([centres - half_side, centres + half_side]).clip(0) * (
                2 * [height, width]
            )
            for row, (top, left, bottom, right) in enumerate(edges.round().astype(int).tolist()):
                if chances[row] < 0.5:
                    augmented[row, top:bottom, left:right] = 0
        return augmented

    def sample_transforms(
        self, count: int, rng: np.random.Generator, strength: float, flip_probability: float
    ) -> Floats:
        """Sample `count` affine matrices."""
        rotation, shear, zoom_x, zoom_y, right, down = rng.uniform(-1, 1, (6, count)) * strength
        min_degrees = self.rotate_min_degrees
        angle = np.radians(
            np.sign(rotation) * min_degrees * abs(strength)
            + rotation * (self.rotate_degrees - min_degrees)
        )
        crop_fraction = rng.uniform(self.crop[0], self.crop[1], count) ** strength
        scale_x = crop_fraction * (1 + zoom_x * self.zoom)
        scale_y = crop_fraction * (1 + zoom_y * self.zoom)
        if self.flip:
            scale_x = np.where(rng.random(count) < flip_probability, -scale_x, scale_x)
        transforms = np.zeros((count, 3, 3), np.float32)
        transforms[:, 0, 0], transforms[:, 1, 0] = np.cos(angle) * scale_x, np.sin(angle) * scale_x
        transforms[:, 0, 1] = (shear * self.shear - np.sin(angle)) * scale_y
        transforms[:, 1, 1] = np.cos(angle) * scale_y
        transforms[:, 0, 2] = right * self.shift_pixels - self.move_pixels[0] * strength
        transforms[:, 1, 2] = down * self.shift_pixels - self.move_pixels[1] * strength
        if self.rounded:
            transforms[:, :2, 2] = transforms[:, :2, 2].round()
        transforms[:, 2, 2] = 1
        return transforms


class Augmentation(Distortion):
    """A named set: one distortion that is sampled repeatedly, or a list of fixed copies."""

    copies: list[Distortion] = Field([], max_length=MAX_COPIES)
    """Train on the originals plus one copy made by each of these tables."""
    for_side: int | None = Field(None, ge=1)
    """The image side that pixel amounts refer to. They are rescaled for other sizes."""

    @model_validator(mode="after")
    def _validate_copies(self) -> Self:
        if self.copies and self.model_dump(exclude_defaults=True, exclude={"copies", "for_side"}):
            raise ValueError("a set with copies takes no other key. Move each into a copy.")
        return self

    def get_amounts(self, side: int) -> dict[str, Any]:
        """Return the non-default amounts, rescaled for images of `side` pixels."""
        factor = side / (self.for_side or side)

        def scale_amounts(distortion: Distortion) -> dict[str, Any]:
            amounts = distortion.model_dump(exclude_defaults=True, exclude={"copies", "for_side"})
            for name in (name for name in amounts if name.endswith("_pixels") and factor != 1):
                amounts[name] = np.round(np.multiply(amounts[name], factor), 2).tolist()
            return amounts

        return (
            {"copies": list(map(scale_amounts, self.copies))}
            if self.copies
            else scale_amounts(self)
        )


@cache
def _build_interpolation_matrix(height: int, width: int) -> Floats:
    """Bilinear interpolation from the elastic grid's points to the pixels, as (points, pixels)."""
    points = np.arange(ELASTIC_GRID_POINTS)[:, None]
    down, across = (
        np.maximum(1 - abs(np.linspace(0, ELASTIC_GRID_POINTS - 1, side) - points), 0)
        for side in (height, width)
    )
    return np.kron(down, across).astype(np.float32)
