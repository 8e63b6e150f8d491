"""Shows live progress in a terminal, plain lines in a log, and a study's answer in both."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from cvrunner.core.model_ids import ModelId
from cvrunner.core.phrases import counted, printable, truncated_list
from cvrunner.core.progress import Progress, TaskState
from cvrunner.report.benchmark import BenchmarkResults
from cvrunner.report.build import PAGE
from cvrunner.report.results import Results
from cvrunner.report.summary import summary_lines
from cvrunner.report.tables.leaderboard import printed_leaderboard
from cvrunner.report.wording import ESTIMATE, with_interval

MAX_RUNNING_SHOWN = 12
LOG_WIDTH = 120


def console(quiet: bool = False) -> Console:
    """Returns a console that prints users' text as it is, without markup or wrapping."""
    # A notebook gets a log's plain lines. Rich would make each an output of its own, or take it for a terminal.
    options: dict[str, Any] = {"force_jupyter": False, "force_terminal": sys.stdout.isatty()}
    output = Console(quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True, **options)
    if not output.is_terminal:
        output.width = LOG_WIDTH
    return output


class ProgressDisplay(Progress):
    """Shows a live progress bar in a terminal, and otherwise prints a line for each event."""

    def __init__(self, output: Console) -> None:
        super().__init__()
        self._output = output
        self._live = Live(console=output, transient=True, refresh_per_second=2) if output.is_interactive else None

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._live:
            self._live.stop()

    def say(self, line: str) -> None:
        self._output.print(printable(line))

    def changed(self, task: TaskState | None = None) -> None:
        if self._live:
            self._live.update(self._live_view())
        if task is None or task.kind == "check":
            return
        if task.state == "failed":
            self.say(f"Failed: {task.title}: {task.error}")
        elif not self._live and task.state == "done" and (task.cost or task.kind == "search"):
            self.say(f"Done: {task.title} ({self.summary()})")
        elif not self._live and task.state == "running" and task.epoch:
            self.say(task.activity)

    def _live_view(self) -> Group:
        running = [Text(f"  {task.activity}", "dim") for task in self.tasks_in_state("running")[:MAX_RUNNING_SHOWN]]
        return Group(ProgressBar(1, self.fraction_done(), width=50), Text(), Text(self.summary()), *running)


def show_results(results: Results, folder: Path | None, output: Console) -> None:
    """Prints the main models and the warnings, and last the summary and the path of any report in `folder`."""
    # Where the user brought the predictions, each of them is a part of the question.
    models = results.main_models if results.run else results.models
    if len(models) > 1:
        output.print(_scores_table(results, models))
    _show_answer(results.warnings, summary_lines(results), folder, output)


def _scores_table(results: Results, models: Sequence[ModelId]) -> Table:
    metrics = [results.discrimination, results.proper_score]
    titles = (f"{title} (95 % CI)" for title in results.titles(metrics))
    table = Table("Model", *titles, box=box.SIMPLE_HEAD, pad_edge=False)
    for model in models:
        scores = (with_interval(*results.metric_row(model, metric)[ESTIMATE]) for metric in metrics)
        table.add_row(printable(results.names.model(model)), *scores)
    return table


def _show_answer(warnings: Sequence[str], summary: Sequence[str], folder: Path | None, output: Console) -> None:
    cautions = [*(f"Warning: {warning}" for warning in warnings), ""] if warnings else []
    for line in (*cautions, *summary, *([f"Report: {folder / PAGE}"] if folder else [])):
        output.print(printable(line))


def show_benchmark(results: BenchmarkResults, folder: Path | None, output: Console) -> None:
    """Prints the leaderboard, the warnings, the summary and the path of the report, if `folder` has one."""
    printed = printed_leaderboard(results.leaderboard, results.first.record.target, results.names)
    table = Table(*printed.columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for _, cells in printed.rows:
        table.add_row(*(printable(cell.with_interval) for cell in cells))
    output.print(table)
    cautioned = [name for name, each in results.targets.items() if each.warnings]
    cautions = [f"These targets have cautions on their own pages: {truncated_list(cautioned)}."] if cautioned else []
    _show_answer([*results.warnings, *cautions], results.summary, folder, output)


def show_checks(rows: Sequence[tuple[str, str, str, str, str]], output: Console) -> None:
    """Prints the checks of `doctor`. Each row holds a place, a check, its state, its result and any advice."""
    table, advice = Table("where", "check", "", "result", box=box.SIMPLE_HEAD, pad_edge=False), defaultdict(list)
    for place, name, state, result, remedy in rows:
        table.add_row(
            place, name, Text(state, {"fault": "bold red", "warning": "yellow"}.get(state, "")), printable(result)
        )
        if remedy:
            advice[state, name, remedy].append(place)
    output.print(table, soft_wrap=False)
    for (state, name, remedy), places in sorted(advice.items()):
        output.print(printable(f"{state.capitalize()}, {name} ({truncated_list(dict.fromkeys(places), 4)}): {remedy}"))
    faults = sum(row[2] == "fault" for row in rows)
    output.print(f"A study would fail: {counted(faults, 'fault')}." if faults else "No fault was found.")
