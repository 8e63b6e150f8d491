"""Shows live progress in a terminal, plain lines in a log, and the summary table in both."""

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

from cvrunner.core.phrases import counted, printable, truncated_list
from cvrunner.core.progress import Progress, TaskState
from cvrunner.evaluation.predictions import MODEL_COLUMNS
from cvrunner.report.benchmark import BenchmarkResults
from cvrunner.report.build import PAGE
from cvrunner.report.results import Results
from cvrunner.report.summary import summary_lines
from cvrunner.report.tables.leaderboard import printed_leaderboard
from cvrunner.report.wording import ESTIMATE, number, with_interval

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
    """Prints a table for each arm, the summary, the warnings and the path of the report, if `folder` has one."""
    metrics, names = results.metrics.set_index(["backbone", "method", "metric"]).sort_index(), results.names
    # A model's declared comparison comes first, and then one with another arm.
    rows = results.verdict_rows
    rows = rows.assign(later=(rows["family"] != "primary") * (2 - results.is_between_arms(rows)))
    verdicts = rows.sort_values("later", kind="stable").drop_duplicates(MODEL_COLUMNS).set_index(MODEL_COLUMNS)
    agreement = results.target.agreement_metric
    agreement_phrase = results.target.metric(agreement).phrase
    auroc_title, score_title = results.titles([results.discrimination, results.proper_score])
    for arm, methods in results.shown(results.metrics).groupby("backbone", sort=False)["method"]:
        title = Text(printable(names.of(arm)), "bold")
        table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
        table.add_column("method", no_wrap=True)
        for heading in (agreement_phrase, f"{auroc_title} (95 % CI)", score_title, "verdict"):
            table.add_column(heading)
        for method in methods.unique():
            scores, verdict = metrics.loc[arm, method], ""
            if (arm, method) in verdicts.index:
                row = verdicts.loc[arm, method]
                reference = row["reference_backbone"], row["reference_method"]
                other = names.of(reference[1]) if reference[0] == arm else names.model(reference)
                verdict = f"{row['verdict']} vs {other}"
            table.add_row(
                printable(names.of(method)),
                number(scores.loc[agreement, "estimate"]),
                with_interval(*scores.loc[results.discrimination, ESTIMATE]),
                number(scores.loc[results.proper_score, "estimate"]),
                printable(verdict),
            )
        output.print(table)
    for line in (*summary_lines(results), *(f"Warning: {warning}" for warning in results.warnings)):
        output.print(printable(line))
    if folder:
        output.print(printable(f"Report: {folder / PAGE}"))


def show_benchmark(results: BenchmarkResults, folder: Path | None, output: Console) -> None:
    """Prints the leaderboard, the summary, the warnings and the path of the report, if `folder` has one."""
    printed = printed_leaderboard(results.leaderboard, results.first.record.target, results.names)
    table = Table(*printed.columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for _, cells in printed.rows:
        table.add_row(*(printable(cell.with_interval) for cell in cells))
    output.print(table)
    cautioned = [name for name, each in results.targets.items() if each.warnings]
    cautions = [f"These targets have cautions on their own pages: {truncated_list(cautioned)}."] if cautioned else []
    for line in (*results.summary, *cautions, *(f"Warning: {warning}" for warning in results.warnings)):
        output.print(printable(line))
    if folder:
        output.print(printable(f"Report: {folder / PAGE}"))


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
