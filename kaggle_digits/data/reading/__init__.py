"""Locates data files, and reads each format into `RawData`."""
