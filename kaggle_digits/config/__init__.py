"""Parsing and validation of the TOML files."""
