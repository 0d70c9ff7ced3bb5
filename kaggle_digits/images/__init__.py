"""Transforms, augmentation and gradient features. `transforms` and `gradients` import Numba."""
