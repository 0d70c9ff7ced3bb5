"""The training loop of every Keras network. Importing this imports TensorFlow."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kaggle_digits.arrays import Floats, Images
from kaggle_digits.data.folds.assignment import select_inner_split
from kaggle_digits.models.base import TrainingSet
from kaggle_digits.models.neural.batches import make_batches, prefetch_batches
from kaggle_digits.models.neural.fitted import FittedNetwork
from kaggle_digits.models.neural.optimizers import Muon, OneCycle
from kaggle_digits.models.neural.padding import use_explicit_padding
from kaggle_digits.models.neural.settings import TrainerSettings

INNER_FOLDS = 10  # one of which is held out for early stopping and the plateau schedule


@dataclass(frozen=True)
class Trainer:
    settings: TrainerSettings
    fitted: FittedNetwork  # which receives the trained weights
    training_model: Any  # `fitted.logits`, or a faster clone with the same weights

    def train_network(self, training: TrainingSet) -> None:
        """Run a custom loop, since the input pipelines of `fit` are slow on a CPU."""
        settings, callbacks = self.settings, self._build_callbacks()
        training, inner_validation = _split_inner(training) if callbacks else (training, None)
        batches, steps_per_epoch = make_batches(
            self.fitted.pipeline, training, settings.batch_size, settings.epochs
        )
        if self.fitted.on_gpu:
            batches = prefetch_batches(batches)
        step_count = steps_per_epoch * settings.epochs
        train_step = self._compile_step(step_count)
        one_hot = np.eye(training.class_count, dtype=np.float32)
        callback_list = keras.callbacks.CallbackList(callbacks, model=self.training_model)
        self.training_model.stop_training = False
        callback_list.on_train_begin()
        for step, (images, labels) in enumerate(islice(batches, step_count), 1):
            if not math.isfinite(train_step((images, one_hot[labels]))["loss"]):
                raise FloatingPointError(f"the loss is NaN at step {step}; lower learning_rate")
            if step == 1:  # only now, so that tracing is not timed as training
                training.on_epoch_end(0, self._predict_current)
            training.on_progress(step / step_count)
            if step % steps_per_epoch == 0:
                training.on_epoch_end(epoch := step // steps_per_epoch, self._predict_current)
                if inner_validation:
                    accuracy = self._measure_accuracy(inner_validation)
                    callback_list.on_epoch_end(epoch - 1, {"val_accuracy": accuracy})
                if self.training_model.stop_training:
                    break
        callback_list.on_train_end()  # early stopping restores the best weights
        self._copy_weights()

    def _compile_step(self, step_count: int) -> Callable[..., Any]:
        settings, model = self.settings, self.training_model
        rate: Any = settings.learning_rate
        if settings.schedule == "one-cycle":
            rate = OneCycle(rate, step_count)
        optimizer_class = Muon if settings.optimizer == "muon" else keras.optimizers.Adam
        loss = keras.losses.CategoricalCrossentropy(True, settings.label_smoothing)
        model.compile(optimizer_class(learning_rate=rate), loss, jit_compile=False)
        model.optimizer.build(model.trainable_variables)  # or else the step is traced twice
        return tf.function(use_explicit_padding()(model.train_step), autograph=False)

    def _build_callbacks(self) -> list[Any]:
        """Return the callbacks that monitor accuracy on the inner split."""
        settings, callbacks = self.settings, []
        if settings.schedule == "plateau":
            callbacks.append(
                keras.callbacks.ReduceLROnPlateau(
                    "val_accuracy", 0.5, settings.plateau_epochs, mode="max", min_lr=1e-5
                )
            )
        if settings.early_stopping:
            callbacks.append(
                keras.callbacks.EarlyStopping(
                    "val_accuracy",
                    0,
                    settings.early_stopping,
                    mode="max",
                    restore_best_weights=True,
                )
            )
        return callbacks

    def _copy_weights(self) -> None:
        self.fitted.logits.set_weights(self.training_model.get_weights())

    def _predict_current(self, images: Images) -> Floats:
        self._copy_weights()
        return self.fitted.predict_proba(images, view_count=1)

    def _measure_accuracy(self, rows: TrainingSet) -> float:
        return np.mean(self._predict_current(rows.images[:]).argmax(axis=1) == rows.labels)


def _split_inner(training: TrainingSet) -> tuple[TrainingSet, TrainingSet]:
    """Return the rows to train on, and the held-out rows that the callbacks monitor."""
    images, labels = training.images[:], training.labels
    held_out = select_inner_split(images, labels, training.groups, INNER_FOLDS, training.seed)
    return (
        replace(training, images=images[~held_out], labels=labels[~held_out], groups=None),
        replace(training, images=images[held_out], labels=labels[held_out], groups=None),
    )
