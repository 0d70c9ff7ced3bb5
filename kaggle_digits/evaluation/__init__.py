"""Metrics, ranking, ensembling and error analysis."""
