"""The submission file, its manifest, and Kaggle."""
