"""The command that writes a run's report again."""

from typing import TYPE_CHECKING, Annotated

import typer

from cvrunner.cli.application import RunArgument, command, show

if TYPE_CHECKING:
    pass


@command
def report(
    run: RunArgument,
    examples: Annotated[bool, typer.Option(help="Show example images of patients, if the run kept any.")] = True,
) -> None:
    """Rebuild a run's tables, figures and report.html from its stored predictions."""
    from cvrunner.commands.benchmark.pages import rebuild_benchmark_report
    from cvrunner.commands.report import rebuild_report
    from cvrunner.report.terminal import console, show_benchmark
    from cvrunner.runs.benchmark import BenchmarkFolder

    if (folder := BenchmarkFolder(run)).is_benchmark:
        return show_benchmark(rebuild_benchmark_report(folder, examples), run / "report", console())
    show(rebuild_report(run, examples), run / "report")
