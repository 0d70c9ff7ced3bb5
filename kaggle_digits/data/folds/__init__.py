"""The cross-validation folds, and the near-duplicate check that groups rows for them."""
