"""Hyperparameter search: the loop of `tune`, and one interface for Optuna and keras-tuner."""
