"""Analyses each target of a finished benchmark, and writes its page. It needs neither Ray nor torch."""

from collections.abc import Iterator
from dataclasses import dataclass

from cvrunner.commands.additions import NOTHING, Request, add_to_runs
from cvrunner.report.benchmark import BenchmarkResults, TargetResults
from cvrunner.report.benchmark.build import BENCHMARK_REPORT, write_benchmark_report
from cvrunner.report.build import IN_RUN_FOLDER, RUN_REPORT, readable_run, replace_report, report_files
from cvrunner.report.results import analyse_run
from cvrunner.runs.benchmark import BenchmarkFolder
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import StoredRun, read_run

IN_BENCHMARK_FOLDER = [f"report/{name}" for name in BENCHMARK_REPORT]
Page = tuple[TargetResults, dict[str, bytes]]  # with the files of its report, if one is wanted


@dataclass(frozen=True)
class PageWork:
    """It holds all that it reads, so any node can do it."""

    stored: StoredRun
    writes: bool
    draws: bool

    def __call__(self, node: object = None) -> Iterator[Page]:
        results = analyse_run(self.stored)
        yield TargetResults.of(results), report_files(results, self.draws) if self.writes else {}


def keep_page(page: Page, folder: RunFolder) -> TargetResults:
    results, files = page
    if files:
        replace_report(files, folder.report, RUN_REPORT)
    return results


def analyse_benchmark(folder: BenchmarkFolder) -> BenchmarkResults:
    """Returns the results, and writes nothing."""
    names, refused = folder.finished_targets()
    targets = {name: TargetResults.of(analyse_run(read_run(folder.target(name)))) for name in names}
    return BenchmarkResults(targets, refused)


def rebuild_benchmark_report(folder: BenchmarkFolder, examples: bool, request: Request = NOTHING) -> BenchmarkResults:
    (names, refused), targets = folder.finished_targets(), {}
    with folder.claimed(IN_BENCHMARK_FOLDER):
        add_to_runs([folder.target(name) for name in names], request)
        for name in names:
            with (own := folder.target(name)).claimed(IN_RUN_FOLDER):
                (page,) = PageWork(readable_run(own, examples), writes=True, draws=True)()
                targets[name] = keep_page(page, own)
        write_benchmark_report(results := BenchmarkResults(targets, refused), folder, draw=True)
    return results
