"""Writes a report folder."""

import base64
from dataclasses import replace

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from cvrunner.core.formats import table_files, table_names
from cvrunner.core.store import Store
from cvrunner.evaluation.disagreements import decisions_wrong
from cvrunner.report import figures
from cvrunner.report.figures.style import figure_files, figure_names, styled
from cvrunner.report.latex import tabular
from cvrunner.report.methods_text import methods_paragraph, provenance
from cvrunner.report.results import Results, reduce_run
from cvrunner.report.tables import PATIENT_TABLES, RUN_TABLES, all_tables
from cvrunner.report.wording import answer
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run

PAGE = "report.html"
PAGE_PIXELS_AN_INCH = 100
TITLES = {"cv": "Cross-validation report", "fixed-split": "Fixed-split report (exploratory)"}

# Every file that a report may write, so that a command can refuse a user's file of that name before any work.
COMPARISON_REPORT = [
    PAGE,
    *table_names("patients", "metrics", "comparisons", "decision_changes"),
    *(f"latex/{name}.tex" for name in PATIENT_TABLES),
    *figure_names(*(f"figures/{name}" for name in figures.OF_PATIENTS)),
]
RUN_REPORT = [
    *COMPARISON_REPORT,
    *table_names("calibration", "image_metrics", "members", "magnification_weights", "trials"),
    *table_names("validation/patients", "validation/metrics", "validation/image_metrics"),
    *(f"latex/{name}.tex" for name in RUN_TABLES),
    *figure_names(*(f"figures/{name}" for name in figures.OF_RUNS | figures.OF_SEARCHES)),
]
IN_RUN_FOLDER = [f"report/{name}" for name in RUN_REPORT]


def report_run(folder: RunFolder, examples: bool = True, draw: bool = True) -> Results:
    stored = read_run(folder)
    results = reduce_run(stored if examples else replace(stored, examples={}))
    write_report(results, folder.report, draw)
    return results


def write_report(results: Results, store: Store, draw: bool = True) -> None:
    """It also removes what an earlier report had and this one has not."""
    tables = all_tables(results)
    files, shown = _figures(results) if draw else ({}, {})
    for name, table in _data(results).items():
        files |= table_files(name, table)
    files |= {f"latex/{name}.tex": tabular(table).encode() for name, table in tables.items()}
    templates = Environment(
        loader=PackageLoader("cvrunner.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = templates.get_template("report.html.jinja").render(
        title=TITLES[results.run.stored.record.design] if results.run else "Comparison of predictions",
        answer=answer(results),
        noun=results.noun,
        warnings=results.warnings,
        tables=tables,
        figures=shown,
        methods=methods_paragraph(results),
        provenance=provenance(results),
    )
    files[PAGE] = page.lstrip().encode()
    store.remove(*(name for name in (RUN_REPORT if results.run else COMPARISON_REPORT) if name not in files))
    store.write_all(files)


def _data(results: Results) -> dict[str, pd.DataFrame]:
    shares = decisions_wrong(results.predictions).melt(value_name="share_wrong", ignore_index=False)
    changes = pd.concat([results.predictions.ids.loc[shares.index], shares], axis=1).reset_index(drop=True)
    tables = {"patients": results.patients, "metrics": results.metrics, "comparisons": results.comparisons}
    tables["decision_changes"] = changes
    if run := results.run:
        tables |= {"calibration": run.calibration, "image_metrics": run.image_metrics, "members": run.members}
        tables["magnification_weights"] = run.stored.magnification_weights
        if not run.stored.trials.empty:
            tables["trials"] = run.stored.trials
        if run.validation:
            tables["validation/patients"] = run.stored.patients("validation")
            tables["validation/metrics"], tables["validation/image_metrics"] = run.validation
    return tables


def _figures(results: Results) -> tuple[dict[str, bytes], dict[str, dict[str, object]]]:
    """Each figure's PNG and PDF, and what the page shows of it."""
    files: dict[str, bytes] = {}
    shown: dict[str, dict[str, object]] = {}
    with styled():
        for name, (title, draw) in figures.of(results).items():
            drawing, title = draw(results), title.format(noun=results.noun, Noun=results.noun.capitalize())
            if isinstance(drawing, str):
                shown[name] = {"title": title, "caption": drawing, "png": None}
                continue
            width = round(drawing.figure.get_figwidth() * PAGE_PIXELS_AN_INCH)
            files |= figure_files(f"figures/{name}", drawing.figure)
            encoded = base64.b64encode(files[f"figures/{name}.png"]).decode()
            shown[name] = {"title": title, "caption": drawing.caption, "png": encoded, "width": width}
    return files, shown
