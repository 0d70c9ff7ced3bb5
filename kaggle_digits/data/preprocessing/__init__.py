"""Converts raw pixel values to uint8 images of one shape, range and polarity."""
