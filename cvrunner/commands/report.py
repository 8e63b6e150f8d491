"""`cvrunner report` rebuilds a run's report from its stored predictions, with any analyses that are added to it."""

from pathlib import Path

from cvrunner.commands.additions import NOTHING, Request, add_to_runs
from cvrunner.report.build import IN_RUN_FOLDER, report_run
from cvrunner.report.results import Results
from cvrunner.runs.folder import RunFolder


def rebuild_report(path: Path, examples: bool, request: Request = NOTHING) -> Results:
    """Writes the report and returns its results. It draws the figures even of a run that left them out."""
    folder = RunFolder(path)
    folder.require_record()
    with folder.claimed(IN_RUN_FOLDER):
        add_to_runs([folder], request)
        return report_run(folder, examples)
