"""Writes a new workspace."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit

from kaggle_digits.config.competition import Competition
from kaggle_digits.data.reading.files import find_file
from kaggle_digits.data.reading.in_memory import convert_to_table
from kaggle_digits.errors import UserError
from kaggle_digits.settings import ProblemCollector, read_toml
from kaggle_digits.storage import PACKAGE, build_write_error, write_bytes

GITIGNORE = "/data/\n/.kdigits/\n/report.html\n"


def write_starter(root: Path, data_arguments: dict[str, Any], metric: str | None) -> list[Path]:
    """Write the missing files and return their paths. `data_arguments` are as in `api.init`."""
    # A wheel contains a copy of the repository's workspace; a checkout has the original.
    starter = PACKAGE / "starter" if (PACKAGE / "starter").is_dir() else PACKAGE.parent
    examples = (p for p in starter.glob("experiments/**/*") if p.suffix in (".toml", ".py"))
    files = {root / path.relative_to(starter): path.read_bytes() for path in sorted(examples)}
    files |= {root / ".gitignore": GITIGNORE.encode(), root / "submissions/.gitkeep": b""}
    keys, data = _convert_data_arguments(data_arguments)
    for name, content in data.items():
        if (root / name).exists() and (root / name).read_bytes() != content:
            raise UserError(f"{root / name} holds other data. Remove it, or use another directory.")
        files[root / name] = content
    files = {root / "competition.toml": _render_competition(starter, root, keys, metric)} | files
    new_paths = [path for path in files if not path.exists()]
    for path in new_paths:
        write_bytes(path, files[path])
    try:
        (root / "data").mkdir(exist_ok=True)
    except OSError as error:
        raise build_write_error(root / "data", error) from error
    return new_paths


def _render_competition(
    starter: Path, root: Path, keys: dict[str, Any], metric: str | None
) -> bytes:
    path = root / "competition.toml"
    document: Any = tomlkit.parse((starter / path.name).read_text("utf-8"))
    document["data"].update(keys)
    document["metric"] = metric or document["metric"]
    (problems := ProblemCollector(path)).parse_settings(Competition, document.unwrap())
    problems.raise_if_any()
    if path.exists() and (keys or metric):
        existing = {"metric": "accuracy"} | (table := read_toml(path)) | table.get("data", {})
        for key, expected in (keys | ({"metric": metric} if metric else {})).items():
            if existing.get(key) != expected:
                raise UserError(
                    f"{path} does not have {key} = {expected!r}. Edit it, or use another directory."
                )
    return tomlkit.dumps(document).encode()


def _convert_data_arguments(
    data_arguments: dict[str, Any],
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the keys of [data], and the serialised arrays and DataFrames by file name."""
    keys, files = {key: value for key, value in data_arguments.items() if value is not None}, {}
    if isinstance(keys.get("train"), tuple):
        keys["train"], keys["train_labels"] = keys["train"]
    if isinstance(keys.get("test"), tuple):
        raise UserError("test takes the images alone, with no labels.")
    for key in keys.keys() & {"train", "train_labels", "test", "sample_submission"}:
        if isinstance(keys[key], str | Path):
            keys[key] = Path(keys[key]).resolve().as_posix()
        else:
            suffix, content = _serialize_data(keys[key], as_csv=key == "sample_submission")
            keys[key] = f"data/{key}{suffix}"
            files[keys[key]] = content
    sample_path = (
        Path(keys.get("test", "")).with_name("sample_submission.csv") if "test" in keys else None
    )
    if sample_path and sample_path.is_absolute() and find_file(sample_path, "sample_submission"):
        keys.setdefault("sample_submission", sample_path.as_posix())
    return keys, files


def _serialize_data(data: Any, as_csv: bool) -> tuple[str, bytes]:
    file = io.BytesIO()
    if as_csv:
        return ".csv", data.to_csv(index=False).encode()
    if hasattr(data, "columns"):
        from pyarrow import parquet

        parquet.write_table(convert_to_table(data), file)
        return ".parquet", file.getvalue()
    if (values := np.asarray(data)).dtype.hasobject:
        values = np.where(np.equal(values, None), "", values).astype(str)  # type: ignore[call-overload]
    np.save(file, values, allow_pickle=False)
    return ".npy", file.getvalue()
