"""Writes a report folder."""

import base64
from dataclasses import replace

from jinja2 import Environment, PackageLoader, StrictUndefined

from cvrunner.evaluation.patients import decisions_wrong
from cvrunner.files import table_names, write_table
from cvrunner.report import figures
from cvrunner.report.figures.style import figure_names, styled, write_figure
from cvrunner.report.latex import tabular
from cvrunner.report.methods_text import methods_paragraph, provenance
from cvrunner.report.results import Results, reduce_run
from cvrunner.report.stored import read_run
from cvrunner.report.tables import OF_PATIENTS, OF_RUNS, all_tables
from cvrunner.report.wording import answer
from cvrunner.run_folder import RunFolder
from cvrunner.store import Store

PAGE_PIXELS_AN_INCH = 100
TITLES = {"cv": "Cross-validation report", "fixed-split": "Fixed-split report (exploratory)"}

# Every file that a report may write, so that a command can refuse a user's file of that name before any work.
COMPARISON_REPORT = [
    "report.html",
    *table_names("patients", "metrics", "comparisons", "decision_changes"),
    *(f"latex/{name}.tex" for name in OF_PATIENTS),
    *figure_names(*(f"figures/{name}" for name in figures.OF_PATIENTS)),
]
RUN_REPORT = [
    f"report/{name}"
    for name in (
        *COMPARISON_REPORT,
        *table_names("calibration", "image_metrics", "members", "magnification_weights", "trials"),
        *table_names("validation/patients", "validation/metrics", "validation/image_metrics"),
        *(f"latex/{name}.tex" for name in OF_RUNS),
        *figure_names(*(f"figures/{name}" for name in figures.OF_RUNS | figures.OF_SEARCHES)),
    )
]


def report_run(folder: RunFolder, examples: bool = True) -> Results:
    stored = read_run(folder)
    results = reduce_run(stored if examples else replace(stored, examples={}))
    write_report(results, folder.store / "report")
    return results


def write_report(results: Results, folder: Store) -> None:
    _write_data(results, folder)
    tables = all_tables(results)
    for name, table in tables.items():
        folder.write(f"latex/{name}.tex", tabular(table).encode())
    templates = Environment(
        loader=PackageLoader("cvrunner.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = templates.get_template("report.html.jinja").render(
        title=TITLES[results.run.stored.record["design"]] if results.run else "Comparison of predictions",
        answer=answer(results),
        warnings=results.warnings,
        tables=tables,
        figures=_write_figures(results, folder / "figures"),
        methods=methods_paragraph(results),
        provenance=provenance(results),
    )
    folder.write("report.html", page.lstrip().encode())


def _write_data(results: Results, folder: Store) -> None:
    changes = decisions_wrong(results.predictions).melt(value_name="share_wrong", ignore_index=False).reset_index()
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
    for name, table in tables.items():
        write_table(folder, name, table)


def _write_figures(results: Results, folder: Store) -> dict[str, dict[str, object]]:
    """Writes each figure as PNG and PDF, and returns what the page shows of it."""
    shown: dict[str, dict[str, object]] = {}
    with styled():
        for name, (title, draw) in figures.of(results).items():
            drawing = draw(results)
            if isinstance(drawing, str):
                shown[name] = {"title": title, "caption": drawing, "png": None}
                folder.remove(*figure_names(name))
                continue
            width = round(drawing.figure.get_figwidth() * PAGE_PIXELS_AN_INCH)
            encoded = base64.b64encode(write_figure(drawing.figure, folder, name)).decode()
            shown[name] = {"title": title, "caption": drawing.caption, "png": encoded, "width": width}
    return shown
