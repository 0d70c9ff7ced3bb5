"""Progress: live on a terminal or in a notebook, and plain lines on stderr elsewhere."""

import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from rich.console import Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from kaggle_digits.evaluation.ranking import Ranking
from kaggle_digits.evaluation.summary import SearchResult
from kaggle_digits.execution.listener import Listener
from kaggle_digits.progress import Progress
from kaggle_digits.trials.trial import Trial
from kaggle_digits.ui import messages
from kaggle_digits.ui.blocks import (
    TextBlock,
    escape_control_characters,
    format_duration,
    format_params,
    format_score,
)
from kaggle_digits.ui.html import render_html
from kaggle_digits.ui.terminal import draw_page, print_line, stderr_console, stdout_console

LOG_INTERVAL_SECONDS = 30  # without output, after which a non-terminal log gets a progress line
NOTEBOOK_LINES = 12


@contextmanager
def display_progress() -> Iterator[Listener]:
    display = _TerminalDisplay()
    try:
        with Live(display, console=stderr_console, transient=True, redirect_stdout=False):
            yield display
    except KeyboardInterrupt:
        print_line(
            "Stopped. Finished trials are kept, and the same command resumes.",
            console=stderr_console,
        )
        raise


def get_default_listener() -> Listener:
    """For a call from Python: live in a notebook, and silent anywhere else."""
    ipython = sys.modules.get("IPython")
    in_notebook = ipython and hasattr(ipython.get_ipython(), "kernel")
    return _NotebookDisplay(sys.modules["IPython.display"]) if in_notebook else Listener()


class _Display(Listener, ABC):
    def __init__(self) -> None:
        self.stage("starting", None, None)

    @abstractmethod
    def add_line(self, line: TextBlock) -> None: ...

    def note(self, text: str) -> None:
        self.add_line(TextBlock(text, "yellow"))

    def stage(
        self, title: str, tasks: int | None, seconds: float | None, ranking: Ranking | None = None
    ) -> None:
        self.title, self.tasks, self.seconds, self.ranking = title, tasks, seconds, ranking
        self.start_time = self.last_shown = time.monotonic()
        self.running: dict[str, Progress] = {}
        self.done = 0

    def working(self, task: str, detail: Progress) -> None:
        self.running[task] = detail

    def finished(self, task: str, trial: Trial | None) -> None:
        self.running.pop(task, None)
        self.done += 1
        if trial is None:
            self.add_line(TextBlock(f"{task} ended", "dim"))
        elif trial.state == "complete" and self.ranking:
            leader = [other for other in self.ranking.ranked[:1] if other.id != trial.id]
            self.ranking = replace(self.ranking, trials=[*leader, trial])
            summary = (
                f"{self._format_score(trial)}  loss {trial.get_loss():.4f}  "
                f"{format_duration(trial.seconds)}"
            )
            self.add_line(
                TextBlock(f"{task}  {summary}  {format_params(trial.sampled_params)}".rstrip())
            )
        else:
            self.add_line(
                TextBlock(f"{task}  {trial.state}: {trial.reason.splitlines()[0]}", "yellow")
            )

    def format_status(self) -> list[str]:
        """Return one line for the stage, and one for each running task."""
        elapsed, running = time.monotonic() - self.start_time, self.running.copy()
        parts = [f"{self.done} of {self.tasks} done" if self.tasks else f"{self.done} done"]
        if best := self.ranking and self.ranking.best:
            parts.append(f"best {self._format_score(best)} ({best.id})")
        remaining = [] if self.seconds is None else [self.seconds - elapsed]
        if self.tasks and (
            done := self.done + sum(progress.fraction for progress in running.values())
        ):
            remaining.append(elapsed / done * (self.tasks - done))
        if remaining and min(remaining) >= 1:
            parts.append(f"about {format_duration(min(remaining))} left")
        overall = f"{self.title}: {', '.join(parts)}" if self.ranking or self.tasks else self.title
        return [overall, *(f"  {task}  {detail}" for task, detail in running.items())]

    def _format_score(self, trial: Trial) -> str:
        assert self.ranking
        return format_score(
            self.ranking.scorer.metric, self.ranking.scorer.get_score_and_loss(trial)[0]
        )


class _TerminalDisplay(_Display):
    spinner = Spinner("line" if stderr_console.options.ascii_only else "dots")

    def add_line(self, line: TextBlock) -> None:
        self.last_shown = time.monotonic()
        draw_page([line], stderr_console)

    def working(self, task: str, detail: Progress) -> None:
        super().working(task, detail)
        if (
            not stderr_console.is_terminal
            and time.monotonic() - self.last_shown > LOG_INTERVAL_SECONDS
        ):
            self.add_line(TextBlock(f"{task}  {detail}  ({self.format_status()[0]})"))

    def searched(self, search: SearchResult) -> None:
        # Only the spinner's own console redraws it around other output.
        draw_page(
            messages.describe_search(search),
            stderr_console
            if stdout_console.is_terminal and stderr_console.is_terminal
            else stdout_console,
        )

    def __rich__(self) -> Group:
        overall, *tasks = map(escape_control_characters, self.format_status())
        self.spinner.update(text=Text(overall, "bold"))
        return Group(self.spinner, *map(Text, tasks))


class _NotebookDisplay(_Display):
    """One output that is rewritten in place. It keeps every note, and the latest other lines."""

    def __init__(self, display: Any) -> None:
        super().__init__()
        self._display, self._handle = display, None
        self._lines: list[TextBlock] = []

    def add_line(self, line: TextBlock) -> None:
        self._lines.append(line)
        self._refresh_output()

    def working(self, task: str, detail: Progress) -> None:
        super().working(task, detail)
        if not self._handle or time.monotonic() - self.last_shown > 0.5:
            self._refresh_output()

    def _refresh_output(self) -> None:
        self.last_shown, old = time.monotonic(), self._lines[:-NOTEBOOK_LINES]
        lines = [line for line in old if line.style == "yellow"] + self._lines[-NOTEBOOK_LINES:]
        page = self._display.HTML(
            render_html([*lines, TextBlock("\n".join(self.format_status()), "bold")])
        )
        if self._handle:
            self._handle.update(page)
        else:
            self._handle = self._display.display(page, display_id=True)
