"""The terminal and the report. Nothing else prints."""
