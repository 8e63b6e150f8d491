"""The command that writes a run's report again."""

from typing import Annotated, Any

import typer

from cvrunner.cli.application import RunArgument, command, show
from cvrunner.cli.flags import ADDITION_FLAGS, with_flags


@command
@with_flags({"Added afterwards": ADDITION_FLAGS})
def report(
    run: RunArgument,
    examples: Annotated[bool, typer.Option(help="Show example images of patients, if the run kept any.")] = True,
    reset: Annotated[bool, typer.Option("--reset", help="Drop what earlier commands added to the report.")] = False,
    **settings: Any,
) -> None:
    """Rebuild a run's report from its stored predictions, and add what a reviewer asks for."""
    from cvrunner.commands.additions import Request
    from cvrunner.commands.benchmark.pages import rebuild_benchmark_report
    from cvrunner.commands.report import rebuild_report
    from cvrunner.report.terminal import console, show_benchmark
    from cvrunner.runs.benchmark import BenchmarkFolder

    request = Request.of(reset, **settings)
    if (folder := BenchmarkFolder(run)).is_benchmark:
        return show_benchmark(rebuild_benchmark_report(folder, examples, request), run / "report", console())
    show(rebuild_report(run, examples, request), run / "report")
