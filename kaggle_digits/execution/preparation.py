"""Adapts an experiment to the data and the hardware, before any of its trials start."""

from dataclasses import replace

from kaggle_digits.config.experiment import Experiment
from kaggle_digits.execution.context import Context
from kaggle_digits.execution.external import validate_external_files
from kaggle_digits.execution.machine import list_usable_gpus
from kaggle_digits.models.external import ExternalPredictions


def prepare_experiment(context: Context, experiment: Experiment) -> Experiment:
    """Apply the defaults for this data. External predictions are scored on the folds they cover."""
    on_gpu = experiment.model_class.uses_gpu and bool(list_usable_gpus())
    experiment = experiment.adapt_to_data(context.dataset.training, on_gpu)
    source = experiment.build_config(experiment.get_default_params()).model
    if not isinstance(source, ExternalPredictions):
        return experiment
    fold_count = validate_external_files(context, source, experiment.tune.folds)
    return replace(experiment, tune=experiment.tune.model_copy(update={"folds": fold_count}))
