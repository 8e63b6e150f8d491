"""`cvrunner readers`: compares the conditions of a reader study, or a model with its readers."""

from pathlib import Path

from cvrunner.cohort.ratings import read_reader_study
from cvrunner.cohort.ratings.options import ReaderOptions
from cvrunner.cohort.sheets import TableSource
from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import bytes_fingerprint, file_fingerprint
from cvrunner.core.formats import as_csv
from cvrunner.core.versions import VERSION
from cvrunner.evaluation.readers import ReaderResults
from cvrunner.report.build import PAGE
from cvrunner.report.readers import READER_REPORT, TESTS, ReaderReport, reader_report, write_reader_report
from cvrunner.report.results import analyse_run
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.ownership import output_store
from cvrunner.runs.stored import read_run

MODEL_OPTIONS = ("method", "score_column", "model_threshold")


def readers(ratings: TableSource, model: TableSource | None, out: Path | None, options: ReaderOptions) -> ReaderReport:
    """Analyses the ratings, and writes a report if there is an `out`. The `model` is a table or a run folder."""
    if model is None and (idle := [name for name in MODEL_OPTIONS if getattr(options, name) is not None]):
        raise InputError(f"--{idle[0].replace('_', '-')} needs --model.")
    if out:
        _require_free(out)
    if isinstance(model, Path) and buckets.is_dir(model):
        model = analyse_run(read_run(RunFolder(model))).patients
    report = reader_report(ReaderResults(read_reader_study(ratings, model, options), options.seed))
    if out:
        provenance = {"Report": f"cvrunner {VERSION}", "Ratings": _described(ratings)}
        if model is not None:
            provenance |= {"Model's scores": _described(model), "Bootstrap seed": str(options.seed)}
        write_reader_report(report, provenance, output_store(out))
    return report


def _require_free(out: Path) -> None:
    if RunFolder(out).record() or (out.name == "report" and RunFolder(out.parent).record()):
        raise InputError(f"--out {out} belongs to a run. Choose another folder.")
    store = output_store(out)
    store.require_free(READER_REPORT)
    if store.exists(PAGE) and not store.exists(f"{TESTS}.parquet"):
        raise InputError(f"--out {out} holds the report of another command. Choose another folder.")


def _described(table: TableSource) -> str:
    digest = file_fingerprint(table) if isinstance(table, Path) else bytes_fingerprint(as_csv(table))
    return f"a table with fingerprint {digest}"
