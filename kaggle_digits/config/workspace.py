"""A directory with a competition.toml, and the paths inside it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from kaggle_digits.config.competition import Competition, load_competition
from kaggle_digits.data.reading.sources import DataSources
from kaggle_digits.errors import UserError

WorkspacePath = str | Path | None


@dataclass(frozen=True)
class Workspace:
    root: Path
    competition: Competition

    @classmethod
    def from_directory(cls, root: Path) -> Self:
        return cls(root.resolve(), load_competition(root / "competition.toml"))

    @classmethod
    def find_enclosing(cls, start: WorkspacePath = None) -> Self:
        """Return the workspace that contains `start`, which defaults to the current directory."""
        start_directory = Path(start or ".").resolve()
        for directory in [start_directory, *start_directory.parents]:
            if (directory / "competition.toml").is_file():
                return cls.from_directory(directory)
        raise UserError(
            f"There is no competition.toml in {start_directory} or above it. Run `kdigits init` "
            "to make one."
        )

    @property
    def state_directory(self) -> Path:
        return self.root / ".kdigits"

    @property
    def cache_directory(self) -> Path:
        """Contains only data that can be recomputed."""
        return self.state_directory / "cache"

    @property
    def submissions_directory(self) -> Path:
        return self.root / "submissions"

    @property
    def data_sources(self) -> DataSources:
        competition = self.competition
        return DataSources(
            self.root,
            self.cache_directory,
            competition.data,
            competition.folds,
            competition.submits_probabilities,
        )

    def get_relative_name(self, path: Path) -> str:
        """Return the path relative to the root if it is inside, so that the workspace can move."""
        path = path.resolve()
        return (path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix()
