"""Writes a report folder."""

import io
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd
from PIL import Image

from cvrunner.core.formats import table_files, table_names
from cvrunner.core.store import Store
from cvrunner.evaluation.disagreements import decisions_wrong
from cvrunner.report import figures
from cvrunner.report.clinical_results import OF_A_RUN, OF_PREDICTIONS
from cvrunner.report.contents import contents_of
from cvrunner.report.excel_file import excel_file
from cvrunner.report.figures.style import figure_names
from cvrunner.report.latex import tabular
from cvrunner.report.page import page_of
from cvrunner.report.results import Results, as_published, reduce_run
from cvrunner.report.tables import PATIENT_TABLES, RUN_TABLES
from cvrunner.report.word_file import word_file
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run

PAGE, WORD_FILE, WORKBOOK = "report.html", "report.docx", "tables.xlsx"

# Every file that a report may write, so that a command can refuse a user's file of that name before any work.
COMPARISON_REPORT = [
    *(PAGE, WORD_FILE, WORKBOOK),
    *table_names("patients", "metrics", "comparisons", "decision_changes", *OF_PREDICTIONS),
    *(f"latex/{name}.tex" for name in PATIENT_TABLES),
    *figure_names(*(f"figures/{name}" for name in figures.OF_PATIENTS)),
]
RUN_REPORT = [
    *COMPARISON_REPORT,
    *table_names("calibration", "image_metrics", "members", "magnification_weights", "trials", *OF_A_RUN),
    *table_names("validation/patients", "validation/metrics", "validation/image_metrics"),
    *(f"latex/{name}.tex" for name in RUN_TABLES),
    *figure_names(*(f"figures/{name}" for name in figures.OF_RUNS | figures.OF_SEARCHES)),
]
IN_RUN_FOLDER = [f"report/{name}" for name in RUN_REPORT]


def report_run(folder: RunFolder, examples: bool = True, draw: bool = True) -> Results:
    stored = read_run(folder)
    pictures = (_undamaged(stored.examples), _undamaged(stored.errors)) if examples else ({}, {})
    results = reduce_run(replace(stored, examples=pictures[0], errors=pictures[1]))
    write_report(results, folder.report, draw)
    return results


def write_report(results: Results, store: Store, draw: bool = True) -> None:
    """It also removes what an earlier report had and this one has not. The files for a paper come with the figures."""
    contents, data = contents_of(results, draw), _data(results)
    files = {name: content for drawn in contents.figures.values() for name, content in drawn.files.items()}
    for name, rows in data.items():
        files |= table_files(name, rows)
    for name in (name for name in PATIENT_TABLES | RUN_TABLES if name in contents.tables):
        files[f"latex/{name}.tex"] = tabular(contents.tables[name]).encode()
    if draw:
        files |= {WORD_FILE: word_file(contents), WORKBOOK: excel_file(contents.tables_in_order, data)}
    files[PAGE] = page_of(contents)
    store.remove(*(name for name in (RUN_REPORT if results.run else COMPARISON_REPORT) if name not in files))
    store.write_all(files)


def _undamaged(pictures: dict[Any, bytes]) -> dict[Any, bytes]:
    kept = {}
    for place, content in pictures.items():
        with suppress(OSError), Image.open(io.BytesIO(content)) as picture:
            picture.load()
            kept[place] = content
    return kept


def _data(results: Results) -> dict[str, pd.DataFrame]:
    shares = decisions_wrong(results.predictions).melt(value_name="share_wrong", ignore_index=False)
    changes = pd.concat([results.predictions.ids.loc[shares.index], shares], axis=1).reset_index(drop=True)
    tables = {"patients": results.patients, "metrics": results.metrics, "comparisons": results.comparisons}
    tables["decision_changes"] = changes
    optional = {name: getattr(results.clinical, name) for name in (*OF_PREDICTIONS, *OF_A_RUN)}
    if run := results.run:
        optional |= {"calibration": run.calibration, "image_metrics": run.image_metrics, "members": run.members}
        optional |= {"magnification_weights": run.stored.magnification_weights, "trials": run.stored.trials}
        if run.validation:
            optional["validation/patients"] = as_published(run.stored.patients("validation"), results.target)
            optional["validation/metrics"], optional["validation/image_metrics"] = run.validation
    return tables | {name: rows for name, rows in optional.items() if not rows.empty}
