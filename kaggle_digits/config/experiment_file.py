"""Parses an experiment file, validating each value against its field's declaration."""

import inspect
import json
import re
import textwrap
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, get_origin

from pydantic import Field, ValidationError

from kaggle_digits.config.build import BuildCallable, find_in_directories
from kaggle_digits.config.competition import Competition
from kaggle_digits.config.experiment import Experiment, TuneSettings
from kaggle_digits.config.space import Choices, Dimension, Params, Range, RangeSettings, SearchSpace
from kaggle_digits.config.workspace import Workspace
from kaggle_digits.errors import UserError, match_case, suggest_name
from kaggle_digits.images.augmentation import Augmentation, Distortion
from kaggle_digits.models import TRIAL_SOURCES
from kaggle_digits.models.custom import CustomModel
from kaggle_digits.settings import ProblemCollector, Settings, match_key_case, read_toml
from kaggle_digits.storage import compute_checksum


class _ExperimentFile(Settings):
    model: str
    build: str = ""
    source: str = ""
    augment: Any = None
    params: dict[str, Any] = {}
    search: dict[str, Any] = {}
    tune: TuneSettings = Field(default_factory=TuneSettings)


def load_experiment(
    source: Path | dict[str, Any],
    workspace: Workspace,
    check_searcher: Callable[[Experiment, ProblemCollector], None],
) -> Experiment:
    """`check_searcher` adds the searcher's problems, so that one error reports all of them."""
    path, table = (
        (source, read_toml(source))
        if isinstance(source, Path)
        else _convert_to_table(source, workspace)
    )
    problems = ProblemCollector(path if path is source else f'The experiment "{path.stem}"')
    file = problems.parse_settings(_ExperimentFile, table)
    file = file and file.model_copy(update={"model": match_case(file.model, TRIAL_SOURCES)})
    if file and file.model not in TRIAL_SOURCES:
        problems.add_problem(
            "model", f'there is no model "{file.model}". {suggest_name(file.model, TRIAL_SOURCES)}'
        )
    if not file or file.model not in TRIAL_SOURCES:
        problems.raise_if_any()
    assert file
    experiment = _ExperimentParser(file, path, workspace, problems).parse_experiment()
    _check_tuning(experiment, workspace.competition, problems)
    check_searcher(experiment, problems)
    _check_effects(experiment, problems)
    problems.raise_if_any()
    return experiment


def _convert_to_table(source: dict[str, Any], workspace: Workspace) -> tuple[Path, dict[str, Any]]:
    """Treat a dict as the file experiments/<name>.toml. Its `build` may be a callable."""
    table = dict(source)
    if not re.fullmatch(r"\w[\w .~-]*", name := str(table.pop("name", ""))):
        raise UserError('An experiment needs a "name", of letters, digits, spaces and dashes.')
    if callable(build := table.get("build")):
        if not hasattr(build, "__qualname__"):
            raise UserError("build must be a class or a function. Give its arguments as params.")
        table |= {"build": f"{build.__module__}:{build.__qualname__}"}
        if build.__module__ == "__main__" or "<locals>" in build.__qualname__:  # not importable
            table |= {"build": f"{name}.py:{build.__name__}", "source": _get_source(build)}
    serialized = json.dumps(
        table, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value)
    )
    return workspace.root / "experiments" / f"{name}.toml", json.loads(serialized)


def _get_source(build: Any) -> str:
    """Return the source of `build`, preceded by the imports that it uses."""
    try:
        source, global_names = textwrap.dedent(inspect.getsource(build)), build.__globals__
    except (OSError, TypeError, AttributeError):
        raise UserError(
            f"The source of {build.__name__} is unavailable. Define it in a file."
        ) from None
    imports = []
    for name in sorted(set(re.findall(r"\w+", source)) & global_names.keys()):
        if inspect.ismodule(value := global_names[name]):
            imports.append(f"import {value.__name__} as {name}\n")
        elif getattr(value, "__module__", build.__module__) != build.__module__ and hasattr(
            value, "__name__"
        ):
            imports.append(f"from {value.__module__} import {value.__name__} as {name}\n")
    return "".join(imports) + source


class _ExperimentParser:
    """Validates each value against its parameter's declaration, keeping the valid ones."""

    def __init__(
        self, file: _ExperimentFile, path: Path, workspace: Workspace, problems: ProblemCollector
    ) -> None:
        self.file, self.path, self.workspace, self.problems = file, path, workspace, problems
        self.augmentations = {"none": Augmentation()} | workspace.competition.augment
        self.declaring_classes: dict[str, type[Settings]] = dict.fromkeys(
            Distortion.model_fields, Distortion
        )
        self.model_class = TRIAL_SOURCES[file.model]
        self.search_directories = [path.parent, workspace.root, Path()]
        param_names = (
            name
            for name in self.model_class.model_fields
            if name not in self.model_class.top_level_fields
        )
        self.declaring_classes |= dict.fromkeys(param_names, self.model_class)
        self.build = self._load_build()

    def _load_build(self) -> BuildCallable | None:
        file, problems = self.file, self.problems
        if not issubclass(self.model_class, CustomModel):
            if file.build or file.source:
                problems.add_problem(
                    "build",
                    f'model = "{file.model}" takes no build. Set model to "sklearn" or "keras".',
                )
            return None
        try:
            build = BuildCallable(
                self.model_class, file.build, file.source, self.search_directories
            )
        except UserError as error:
            problems.add_problem("build", str(error))
            problems.raise_if_any()
        given_names = {*file.params, *file.search}
        for name in build.parameters.keys() & {*self.declaring_classes, "augment"}:
            if name in given_names or build.top_level_fields["source"]:
                remedy = "Give it another name, in a function of your own that builds the model."
                problems.add_problem("build", f'kdigits uses the name "{name}" too. {remedy}')
        for name in set(build.required_names) - given_names:
            problems.add_problem(
                f"params.{name}", f"{file.build} has no default for it. Give it a value."
            )
        return build

    def _is_build_argument(self, name: str) -> bool:
        return bool(
            self.build
            and name not in [*self.declaring_classes, "augment"]
            and self.build.accepts_argument(name)
        )

    @property
    def known_names(self) -> list[str]:
        return [*self.declaring_classes, "augment", *(self.build.parameters if self.build else [])]

    def parse_experiment(self) -> Experiment:
        fixed: Params = {}
        space = SearchSpace()
        params, search = (
            match_key_case(table, self.known_names)
            for table in (self.file.params, self.file.search)
        )
        for name, value in params.items():
            if name == "augment":
                self.problems.add_problem(
                    "params.augment", "move this line to the top, above [params]."
                )
            else:
                parsed = self._parse_value(f"params.{name}", name, value)
                fixed |= {} if f"params.{name}" in self.problems.messages else {name: parsed}
        for name, raw_value in sorted(search.items()):
            if name in params:
                self.problems.add_problem(
                    f"search.{name}", "it is in [params] too. Keep one of the two."
                )
            elif dimension := self._parse_dimension(f"search.{name}", name, raw_value):
                space[name] = dimension
        augmentation_name = self._select_default_augmentation(
            space["augment"].extremes if "augment" in space else []
        )
        used_names = space["augment"].extremes if "augment" in space else [augmentation_name]
        augmentations = {
            name: self.augmentations[name] for name in [augmentation_name, *map(str, used_names)]
        }
        path, file = self.path, self.file
        experiment = Experiment(
            path,
            file.model,
            self.model_class,
            augmentation_name,
            augmentations,
            fixed,
            space,
            file.tune,
        )
        if not self.model_class.is_trainable:
            return self._with_checksums(experiment)
        if not self.build:
            return experiment
        arguments = self.build.get_defaults(list(filter(self._is_build_argument, [*fixed, *space])))
        return replace(
            experiment, top_level_fields=self.build.top_level_fields, build_defaults=arguments
        )

    def _with_checksums(self, experiment: Experiment) -> Experiment:
        """Add the prediction files' checksums, and make their paths relative to the workspace."""
        paths, checksums = {}, {}
        if experiment.space or experiment.default_augmentation != "none":
            self.problems.add_problem(
                "model", "predictions take no [search] and no augment. Remove it."
            )
        for name in ("validation", "test"):
            if name not in experiment.fixed_params:
                self.problems.add_problem(f"params.{name}", "this key is required. Add it.")
            elif (
                path := find_in_directories(experiment.fixed_params[name], self.search_directories)
            ).is_file():
                paths[name] = self.workspace.get_relative_name(path)
                checksums[name] = compute_checksum(path)
            else:
                self.problems.add_problem(
                    f"params.{name}", f"there is no file {path}. Check the path."
                )
        return replace(
            experiment,
            fixed_params=experiment.fixed_params | paths,
            top_level_fields={"checksums": checksums},
        )

    def _select_default_augmentation(self, searched: list[Any]) -> str:
        raw_value = self.file.augment
        if isinstance(raw_value, dict):
            self.augmentations["own"] = (
                self.problems.parse_settings(Augmentation, raw_value, "augment") or Augmentation()
            )
            raw_value = "own"
        if raw_value is None:
            return searched[0] if searched else "none"
        if searched and match_case(str(raw_value), self.augmentations) not in searched:
            self.problems.add_problem(
                "augment", "search.augment leaves this set out. Add it there."
            )
        return self._parse_value("augment", "augment", raw_value) or "none"

    def _parse_value(self, key: str, name: str, value: Any) -> Any:
        """Return `value` as its parameter's type, or record the problem and return None."""
        if name == "augment":
            if (
                isinstance(value, str)
                and match_case(value, self.augmentations) in self.augmentations
            ):
                return match_case(value, self.augmentations)
            hint = suggest_name(str(value), self.augmentations)
            self.problems.add_problem(key, f'competition.toml has no set "{value}". {hint}')
        elif self.build and self._is_build_argument(name):
            try:
                return self.build.convert_value(name, value)
            except UserError as error:
                self.problems.add_problem(key, str(error))
        elif name not in self.declaring_classes:
            hint = suggest_name(name, self.known_names)
            self.problems.add_problem(
                key, f"{self.file.build or self.file.model} has no such parameter. {hint}"
            )
        else:
            # The maximum rotate_degrees lets rotate_min_degrees be validated independently.
            companions = (
                {"rotate_degrees": 180.0} if self.declaring_classes[name] is Distortion else {}
            )
            local_problems = ProblemCollector(self.problems.path)
            parsed = local_problems.parse_settings(
                self.declaring_classes[name], companions | {name: value}
            )
            if not local_problems.messages:
                return getattr(parsed, name)
            self.problems.add_problem(key, next(iter(local_problems.messages.values())))
        return None

    def _parse_dimension(self, key: str, name: str, raw_value: Any) -> Dimension | None:
        if name not in self.known_names and not self._is_build_argument(name):
            return self._parse_value(key, name, raw_value)
        if isinstance(raw_value, list) and raw_value:
            field = (
                self.declaring_classes[name].model_fields[name]
                if name in self.declaring_classes
                else None
            )
            takes_list = field and get_origin(field.annotation) is list
            if takes_list and not any(isinstance(option, list) for option in raw_value):
                hint = f"Write a list of lists, such as [{raw_value}], or move it to [params]."
                self.problems.add_problem(key, f"each choice of {name} is itself a list. {hint}")
            options = [self._parse_value(key, name, option) for option in raw_value]
            if any(options.count(option) > 1 for option in options):
                self.problems.add_problem(key, "a choice is listed twice. Remove one.")
            return None if key in self.problems.messages else Choices(options)
        if not isinstance(raw_value, dict) or name == "augment":
            hint = "Write [a, b] or { low = a, high = b }, or move it to [params]."
            self.problems.add_problem(
                key, f"{raw_value!r} is not a list of choices or a range. {hint}"
            )
            return None
        if not (bounds := self.problems.parse_settings(RangeSettings, raw_value, key)):
            return None
        raw_value = match_key_case(raw_value, RangeSettings.model_fields)
        low, high = (self._parse_value(key, name, raw_value[end]) for end in ("low", "high"))
        is_fractional = (
            self.build and self._is_build_argument(name) and self.build.is_fractional(name)
        )
        is_integer = isinstance(low, int) and isinstance(high, int) and not is_fractional
        if is_integer and bounds.step and not bounds.step.is_integer():
            self.problems.add_problem(key, f"it takes integers, so step cannot be {bounds.step:g}.")
        if key in self.problems.messages:
            return None
        return Range(
            low, high, bounds.log, int(bounds.step or 1) if is_integer else bounds.step, is_integer
        )


def _check_tuning(
    experiment: Experiment, competition: Competition, problems: ProblemCollector
) -> None:
    tune, has_epochs = experiment.tune, experiment.model_class.has_epochs
    if tune.folds > competition.folds.count:
        problems.add_problem(
            "tune.folds",
            f"{tune.folds} exceeds folds.count = {competition.folds.count} in competition.toml.",
        )
    if tune.prune and tune.folds == 1 and not has_epochs:
        problems.add_problem(
            "tune.prune", f"{experiment.model_name} has no epochs to prune. Set folds above 1."
        )


def _check_effects(experiment: Experiment, problems: ProblemCollector) -> None:
    """Report values that are valid individually but conflict or have no effect."""
    try:
        configs = experiment.list_corner_configs()
    except ValidationError as error:
        problems.add_problem("augment", str(error.errors()[0]["ctx"]["error"]))
        return
    if problems.messages:  # a rejected value might be the one that activates another
        return
    inactive = [config.model.find_inactive_params(config.augmentation) for config in configs]
    for name in [*experiment.fixed_params, *experiment.space]:
        if all(name in reasons for reasons in inactive):
            problems.add_problem(
                experiment.get_toml_key(name), f"it has no effect {inactive[0][name]}. Remove it."
            )
