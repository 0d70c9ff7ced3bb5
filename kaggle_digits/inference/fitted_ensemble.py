"""A self-contained fitted ensemble: what `export` writes and `kd.load` returns."""

import shutil
import tempfile
import weakref
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from kaggle_digits.arrays import Floats, Images, Indices
from kaggle_digits.config.trial_config import TrialConfig
from kaggle_digits.data.labels.ids import convert_to_integers
from kaggle_digits.data.labels.template import SubmissionTemplate
from kaggle_digits.errors import UserError
from kaggle_digits.html_repr import HtmlRepr
from kaggle_digits.inference.export_directory import open_export
from kaggle_digits.inference.export_format import (
    ExportDescription,
    ExportedMember,
    load_export_metadata,
)
from kaggle_digits.inference.preprocessor import InputStatistics, Preprocessor
from kaggle_digits.models.base import FittedModel
from kaggle_digits.models.custom import UserCodeError
from kaggle_digits.output_suppression import suppress_output
from kaggle_digits.storage import compute_checksum

WITHOUT_CODE: dict[str, Any] = {"build": "", "source": "", "modules": {}}


class FittedEnsemble(HtmlRepr):
    """Has `predict`, `predict_proba` and `classes_`, as a scikit-learn classifier does."""

    def __init__(
        self,
        description: ExportDescription,
        member_directories: list[Path],
        template: SubmissionTemplate,
        test_order: Indices,
        trust: bool,
    ) -> None:
        """`test_order` is the test file's row for each of the template's ids.

        Without `trust`, no code that a member's configuration names is run.
        """
        self.description, self.template, self.test_order = description, template, test_order
        self.member_directories, self._trust = member_directories, trust
        self.preprocessor = Preprocessor(
            description.read_options,
            description.encoding,
            description.cropper,
            description.statistics or InputStatistics.from_encoding(description.encoding),
            description.test_hash,
        )

    @classmethod
    def load(cls, directory: Path, trust: bool) -> Self:
        """Members load on first use, from a private copy that a later export cannot replace."""
        with open_export(directory) as export_directory:
            description, template, test_order = load_export_metadata(export_directory)
            copy = Path(tempfile.mkdtemp(prefix="kdigits-"))
            directories = [copy / member.directory for member in description.members]
            ensemble = cls(description, directories, template, test_order, trust)
            weakref.finalize(ensemble, shutil.rmtree, copy, ignore_errors=True)
            for member in (member for member in description.members if member.directory):
                source, target = export_directory / member.directory, copy / member.directory
                if not source.is_dir() or compute_checksum(source) != member.checksum:
                    raise UserError(f"{source} is corrupt. Copy or export the directory again.")
                target.mkdir(parents=True, exist_ok=True)
                for file in source.iterdir():  # without the modes of a read-only mount
                    shutil.copyfile(file, target / file.name)
        return ensemble

    @property
    def classes_(self) -> Any:
        return convert_to_integers(self.template.spell_classes(np.array(self.description.classes)))

    def predict(self, images: Any) -> Any:
        """Label an array, a DataFrame, a path, encoded bytes, a Pillow image or a list of those."""
        return self.classes_[self.predict_proba(images).argmax(axis=1)]

    def predict_proba(self, images: Any) -> Floats:
        """Return calibrated probabilities, with a column for each of `classes_`."""
        return self.predict_encoded(self.preprocessor.load_input(images).images)

    def predict_encoded(self, images: Images) -> Floats:
        """Return the probabilities of images that are already preprocessed."""
        members = self.description.members
        calibrated = [
            member.calibration(model.predict_proba(images).astype(np.float32))
            for member, model in zip(members, self._models, strict=True)
        ]
        return np.average(calibrated, axis=0, weights=[member.weight for member in members])

    @cached_property
    def _models(self) -> list[FittedModel]:
        return list(map(self._load_member, self.description.members, self.member_directories))

    def _load_member(self, member: ExportedMember, directory: Path) -> FittedModel:
        if not member.directory:
            raise UserError(f"{member.id} is external predictions, so it cannot label new images.")
        try:
            table = member.config if self._trust else member.config | WITHOUT_CODE
            model = TrialConfig.from_table(table).trainable_model
        except (KeyError, ValueError):
            raise UserError(
                f"This version of kdigits lacks the model of {member.id}. Upgrade."
            ) from None
        if problem := model.find_changed_code():
            raise UserError(f"{member.id} cannot be loaded: {problem}.")
        try:
            with suppress_output(), model.translate_errors():
                return model.fitted_class.load(model, directory)
        except UserCodeError as error:
            raise UserError(f"{member.id} cannot be loaded: {error}") from None
        except UserError as error:  # which names the private copy, and not the export
            raise UserError(str(error).replace(str(directory), member.directory)) from None

    def __repr__(self) -> str:
        ids = ", ".join(dict.fromkeys(member.id for member in self.description.members))
        return f"<FittedEnsemble of {ids}>"
