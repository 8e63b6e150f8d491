"""Writes a report folder."""

from pathlib import Path

from cvrunner.files import write_table
from cvrunner.report.results import Results, reduce_run
from cvrunner.report.stored import read_run
from cvrunner.run_folder import RunFolder


def report_run(folder: RunFolder, examples: bool = True) -> Results:
    results = reduce_run(read_run(folder))
    write_report(results, folder.report)
    return results


def write_report(results: Results, folder: Path) -> None:
    tables = {"patients": results.patients, "metrics": results.metrics, "comparisons": results.comparisons}
    if run := results.run:
        tables |= {"calibration": run.calibration, "image_metrics": run.image_metrics, "members": run.members}
        if run.validation_metrics is not None:
            tables["validation/patients"] = run.stored.patients("validation")
            tables["validation/metrics"] = run.validation_metrics
    for name, table in tables.items():
        write_table(folder / name, table)
