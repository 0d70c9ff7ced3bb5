"""Refits: a trial's configuration trained on every training row, to predict the test set.

1. plan.py: `submit`, `run` or a manifest gives each ensemble member a `RefitPlan`, which expands to
   one `Refit` for each seed.
2. cache.py: a refit is ready if the cache has it for the same data, configuration, code and plan.
3. runner.py: otherwise a worker trains it, and its model and test probabilities enter the cache.
4. ensemble.py: the cached probabilities are blended. `export` copies the cached models.
"""
