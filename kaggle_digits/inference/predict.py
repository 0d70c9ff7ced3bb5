"""`predict`: labels for image files, directories, data files and arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from kaggle_digits.arrays import Floats, Images, Texts, compute_hash
from kaggle_digits.data.labels.ids import find_id_indices, parse_integers
from kaggle_digits.data.labels.probability_file import format_csv, format_probabilities
from kaggle_digits.data.labels.template import SubmissionTemplate
from kaggle_digits.errors import UserError
from kaggle_digits.evaluation.overview import describe_skipped_files
from kaggle_digits.inference.fitted_ensemble import FittedEnsemble
from kaggle_digits.inference.outputs import write_output
from kaggle_digits.inference.preprocessor import LoadedInput


@dataclass(frozen=True)
class InferenceResult:
    template: SubmissionTemplate  # the header and the ids
    classes: Texts
    probabilities: Floats
    images: Images  # as the model saw them
    input_paths: list[Path]

    @property
    def labels(self) -> Texts:
        return self.template.spell_classes(self.classes)[self.probabilities.argmax(axis=1)]

    def to_csv(self, probabilities: bool) -> bytes:
        if not probabilities:
            return self.template.to_csv(self.probabilities, self.classes)
        header = [self.template.id_name, self.template.label_name or "label", *self.classes]
        return format_csv(
            header, [self.template.ids, self.labels, *format_probabilities(self.probabilities)]
        )

    def write_csv(self, path: Path, probabilities: bool) -> None:
        write_output(path, self.to_csv(probabilities), input_paths=self.input_paths)


def predict_inputs(
    ensemble: FittedEnsemble, inputs: Sequence[Any], add_note: Callable[[str], None]
) -> InferenceResult:
    """Each input is anything that `Preprocessor.load_input` takes."""
    if not inputs:
        raise UserError("There is no input. Name an image, a directory or a data file.")
    loaded, template = list(map(ensemble.preprocessor.load_input, inputs)), ensemble.template
    if skipped := [name for item in loaded for name in item.skipped_files]:
        add_note(describe_skipped_files(skipped))
    images = np.concatenate([item.images for item in loaded])
    probabilities = ensemble.predict_encoded(images)
    classes = np.array(ensemble.description.classes)
    paths = [Path(source) for source in inputs if isinstance(source, str | Path)]
    if _is_test_set(ensemble, loaded, images):
        return InferenceResult(
            template,
            classes,
            probabilities[ensemble.test_order],
            images[ensemble.test_order],
            paths,
        )
    ids = [
        _get_ids(template, item, source if len(inputs) > 1 else None)
        for source, item in zip(inputs, loaded, strict=True)
    ]
    id_name = loaded[0].id_name or template.id_name
    template = replace(template, id_name=id_name, ids=np.concatenate(ids))
    return InferenceResult(template, classes, probabilities, images, paths)


def _is_test_set(ensemble: FittedEnsemble, loaded: list[LoadedInput], images: Images) -> bool:
    """Whether these are the competition's test images, under the same ids or none."""
    if compute_hash(images) != ensemble.description.test_hash:
        return False
    ids = np.concatenate([item.ids for item in loaded])
    return not len(ids) or np.array_equal(
        find_id_indices(ensemble.template.ids, ids), ensemble.test_order
    )


def _get_ids(template: SubmissionTemplate, loaded: LoadedInput, source: Any) -> Texts:
    """Return the input's own ids or else row numbers, prefixed with `source` if that is a path."""
    ids = loaded.ids
    if not loaded.id_name:
        numbers = parse_integers(template.ids)
        first = 1 if numbers is None else numbers.min(initial=1)
        ids = (first + np.arange(len(loaded.images))).astype(str)
    if not isinstance(source, str | Path) or ids[0] == str(source):
        return ids
    return np.strings.add(f"{Path(source)}{'/' if loaded.id_name == 'file' else ':'}", ids)
