"""Writes a report folder, and removes patients' pictures from one."""

import io
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
from PIL import Image

from cvrunner.core.fingerprint import file_fingerprint
from cvrunner.core.formats import table_files, table_names
from cvrunner.core.store import Store
from cvrunner.evaluation.predictions import misclassification_rates
from cvrunner.report import figures
from cvrunner.report.checklist import CHECKLIST_TABLES
from cvrunner.report.clinical_results import PREDICTION_FILES, RUN_FILES
from cvrunner.report.contents import build_contents
from cvrunner.report.excel_file import excel_file
from cvrunner.report.figures import IMAGE_GALLERIES
from cvrunner.report.figures.style import figure_names
from cvrunner.report.latex import tabular
from cvrunner.report.operating_points import with_further_points
from cvrunner.report.page import html_page
from cvrunner.report.results import Results, analyse_run
from cvrunner.report.tables import PATIENT_TABLES, RUN_TABLES, paired_tables
from cvrunner.report.word_file import word_file
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import StoredRun, read_run
from cvrunner.targets import TARGETS

PACKAGE = Path(__file__).parents[1]
PAGE, WORD_FILE, WORKBOOK = "report.html", "report.docx", "tables.xlsx"

# These list every file that a report may write, so that a command can refuse a user's file of that name at once.
COMPARISON_REPORT = [
    *(PAGE, WORD_FILE, WORKBOOK),
    *table_names("patients", "metrics", "comparisons", "decision_changes", *PREDICTION_FILES),
    *(f"latex/{name}.tex" for name in PATIENT_TABLES),
    *dict.fromkeys(f"latex/{name}.tex" for target in TARGETS for name in paired_tables(target.paired_metrics)),
    *figure_names(*(f"figures/{name}" for name in figures.PATIENT_FIGURES)),
]
RUN_REPORT = [
    *COMPARISON_REPORT,
    *table_names(
        "calibration", "image_metrics", "members", "magnification_weights", "trials", "leaderboard", *RUN_FILES
    ),
    *table_names("validation/patients", "validation/metrics", "validation/image_metrics"),
    *(f"latex/{name}.tex" for name in RUN_TABLES),
    *figure_names(
        *(f"figures/{name}" for name in figures.RUN_FIGURES | figures.SEARCH_FIGURES | figures.ADDED_FIGURES)
    ),
]
IN_RUN_FOLDER = [f"report/{name}" for name in RUN_REPORT]
PICTURE_FIGURE = re.compile(
    rb'<figure id="figure-(?:%s)"(?:(?!</figure>).)*?<img .*?</figure>' % "|".join(IMAGE_GALLERIES).encode(), re.DOTALL
)


def report_run(folder: RunFolder, examples: bool = True, draw: bool = True) -> Results:
    """Writes a run's report from its stored predictions, with patients' pictures only if `examples` is true."""
    write_report(results := analyse_run(readable_run(folder, examples)), folder.report, draw)
    return results


def refresh_report(folder: RunFolder, draw: bool) -> Results:
    """Does as `report_run`, unless this code wrote the report that is there, from the same results and settings."""
    stored = readable_run(folder)
    code = [file_fingerprint(path) for kind in ("**/*.py", "report/templates/*") for path in sorted(PACKAGE.glob(kind))]
    source = joblib.hash((code, draw, replace(stored, record=stored.record.model_copy(update={"started": ""}))))

    def state() -> list:
        return [source, *map(folder.report.fingerprint, RUN_REPORT)]

    results = analyse_run(stored)
    if folder.scratch.report_state() != state():
        write_report(results, folder.report, draw)
        folder.scratch.save_report_state(state())
    return results


def readable_run(folder: RunFolder, examples: bool = True) -> StoredRun:
    """Returns the run with its undamaged pictures of patients, or with none unless `examples` is true."""
    stored = read_run(folder)
    pictures = (_readable(stored.examples), _readable(stored.errors)) if examples else ({}, {})
    return replace(stored, examples=pictures[0], errors=pictures[1])


def write_report(results: Results, store: Store, draw: bool = True) -> None:
    replace_report(report_files(results, draw), store, RUN_REPORT if results.run else COMPARISON_REPORT)


def replace_report(files: dict[str, bytes], store: Store, possible: list[str]) -> None:
    """Writes the files, and removes those `possible` ones that an earlier report had and this one has not."""
    store.remove(*(name for name in possible if name not in files))
    store.write_all(files)


def report_files(results: Results, draw: bool) -> dict[str, bytes]:
    """Returns the report. It has the figures, the Word file and the workbook only if `draw` is true."""
    contents, data = build_contents(results, draw), data_tables(results)
    files = {name: content for drawn in contents.figures.values() for name, content in drawn.files.items()}
    for name, rows in data.items():
        files |= table_files(name, rows)
    for name, table in contents.tables.items():
        if name not in CHECKLIST_TABLES:
            files[f"latex/{name}.tex"] = tabular(table).encode()
    if draw:
        files |= {WORD_FILE: word_file(contents), WORKBOOK: excel_file(contents.sheets, data)}
    return files | {PAGE: html_page(contents)}


def _readable(pictures: dict[Any, bytes]) -> dict[Any, bytes]:
    """Returns the pictures that are not damaged."""
    kept = {}
    for place, content in pictures.items():
        with suppress(OSError), Image.open(io.BytesIO(content)) as picture:
            picture.load()
            kept[place] = content
    return kept


def data_tables(results: Results) -> dict[str, pd.DataFrame]:
    """Returns the rows of each CSV file, by its name."""
    tables = {"patients": results.patients, "metrics": results.metrics, "comparisons": results.comparisons}
    if results.target.predicts_classes:
        shares = misclassification_rates(results.predictions).melt(value_name="share_wrong", ignore_index=False)
        changes = pd.concat([results.predictions.ids.loc[shares.index], shares], axis=1)
        tables["decision_changes"] = changes.reset_index(drop=True)
    optional = {name: getattr(results.clinical, name) for name in (*PREDICTION_FILES, *RUN_FILES)}
    if run := results.run:
        optional |= {"calibration": run.calibration, "image_metrics": run.image_metrics, "members": run.members}
        optional |= {"magnification_weights": results.stored.magnification_weights, "trials": results.stored.trials}
        optional["leaderboard"] = results.leaderboard
        optional["operating_points"] = with_further_points(results, optional["operating_points"])
        if run.validation:
            optional["validation/patients"] = results.target.published(results.stored.patients("validation"))
            optional["validation/metrics"], optional["validation/image_metrics"] = run.validation
    return results.added.in_files(tables | {name: rows for name, rows in optional.items() if not rows.empty})


def remove_patient_pictures(folder: RunFolder) -> list[Path]:
    """Removes them from `examples/` and from every report. Returns the files that are not cvrunner's to change."""
    folder.examples.clear()
    left = []
    for report in folder.reports():
        drawn = figure_names(*(f"figures/{name}" for name in IMAGE_GALLERIES))
        report.remove(*drawn)
        left += [report.path(name) for name in drawn if report.exists(name)]
        page, found = PICTURE_FIGURE.subn(b"", report.read(PAGE) or b"")
        if found and report.owned([PAGE]):
            report.write(PAGE, page)
        elif found:
            left.append(report.path(PAGE))
    return left
