"""An export's metadata, as model.json and template.npz store it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from kaggle_digits.arrays import Indices
from kaggle_digits.data.labels.template import SubmissionTemplate
from kaggle_digits.data.preprocessing.cropping import ForegroundCropper
from kaggle_digits.data.preprocessing.encoding import ImageEncoding
from kaggle_digits.data.reading.base import ReadOptions
from kaggle_digits.errors import UserError
from kaggle_digits.evaluation.calibration import Calibration
from kaggle_digits.inference.export_directory import DESCRIPTION_FILE, TEMPLATE_FILE
from kaggle_digits.inference.preprocessor import InputStatistics
from kaggle_digits.storage import (
    FORMAT,
    invert_names,
    load_arrays,
    rename_keys,
    require_known_format,
    save_arrays,
    write_bytes,
)

# The stored key of each field whose name differs: in model.json, its tables, and template.npz.
DESCRIPTION_KEYS = {"cropper": "framing", "read_options": "request", "members": "parts"}
TABLE_KEYS = {
    "encoding": {"pixel_range": "span", "is_range_declared": "stated", "background": "ground"},
    "cropper": {"background": "ground"},
    "read_options": {"key_names": "other_names", "has_label_file": "labels_apart"},
    "members": {"directory": "folder"},
}
TEMPLATE_KEYS = {"column_classes": "shown"}


class ExportedMember(BaseModel):
    """One refit of one member."""

    model_config = ConfigDict(defer_build=True)

    id: str
    weight: float
    calibration: Calibration
    config: dict[str, Any]
    directory: str = Field(pattern=r"^(members/\d+)?$")  # empty for external predictions
    checksum: str


class ExportDescription(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format: int = FORMAT
    name: str
    classes: list[str]
    encoding: ImageEncoding
    cropper: ForegroundCropper | None  # None for photographs
    statistics: InputStatistics | None = None  # absent from format 2
    read_options: ReadOptions  # of the competition's test file
    test_hash: str  # of its encoded images, in the file's order
    members: list[ExportedMember]


def save_export_metadata(
    directory: Path,
    description: ExportDescription,
    template: SubmissionTemplate,
    test_order: Indices,
) -> None:
    fields = description.model_dump(mode="json")
    for name, keys in TABLE_KEYS.items():
        fields[name] = _rename_table_keys(fields[name], keys)
    stored = rename_keys(fields, DESCRIPTION_KEYS)
    write_bytes(directory / DESCRIPTION_FILE, json.dumps(stored, indent=2).encode())
    save_arrays(
        directory / TEMPLATE_FILE, order=test_order, **rename_keys(vars(template), TEMPLATE_KEYS)
    )


def load_export_metadata(directory: Path) -> tuple[ExportDescription, SubmissionTemplate, Indices]:
    path = directory / DESCRIPTION_FILE
    try:
        require_known_format((stored := json.loads(path.read_bytes()))["format"], path)
        fields = rename_keys(stored, invert_names(DESCRIPTION_KEYS))
        for name, keys in TABLE_KEYS.items():
            fields[name] = _rename_table_keys(fields[name], invert_names(keys))
        description = ExportDescription.model_validate(fields)
    except OSError:
        raise UserError(
            f"{directory} has no {DESCRIPTION_FILE}. Give a directory that `export` wrote."
        ) from None
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is corrupt. Copy or export the directory again.") from None
    arrays = rename_keys(load_arrays(directory / TEMPLATE_FILE), invert_names(TEMPLATE_KEYS))
    test_order = arrays.pop("order")
    return description, SubmissionTemplate(**arrays), test_order


def _rename_table_keys(value: Any, names: Mapping[str, str]) -> Any:
    """`value` is a table, a list of tables or None."""
    if isinstance(value, list):
        return [_rename_table_keys(table, names) for table in value]
    return rename_keys(value, names) if isinstance(value, dict) else value
