"""The fitted ensemble, its export, and `predict`."""
