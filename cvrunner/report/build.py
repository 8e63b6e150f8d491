"""Writes a report folder."""

import base64
from dataclasses import replace
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from cvrunner.evaluation.patients import decisions_wrong
from cvrunner.files import write, write_table
from cvrunner.report import figures
from cvrunner.report.figures.style import styled, write_figure
from cvrunner.report.latex import tabular
from cvrunner.report.methods_text import methods_paragraph, provenance
from cvrunner.report.results import Results, reduce_run
from cvrunner.report.stored import read_run
from cvrunner.report.tables import all_tables
from cvrunner.report.wording import answer
from cvrunner.run_folder import RunFolder

PAGE_PIXELS_AN_INCH = 100
TITLES = {"cv": "Cross-validation report", "fixed-split": "Fixed-split report (exploratory)"}


def report_run(folder: RunFolder, examples: bool = True) -> Results:
    stored = read_run(folder)
    results = reduce_run(stored if examples else replace(stored, examples={}))
    write_report(results, folder.report)
    return results


def write_report(results: Results, folder: Path) -> None:
    _write_data(results, folder)
    tables = all_tables(results)
    for name, table in tables.items():
        write(folder / "latex" / f"{name}.tex", tabular(table).encode())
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
    write(folder / "report.html", page.lstrip().encode())


def _write_data(results: Results, folder: Path) -> None:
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
        write_table(folder / name, table)


def _write_figures(results: Results, folder: Path) -> dict[str, dict[str, object]]:
    """Writes each figure as PNG and PDF, and returns what the page shows of it."""
    shown: dict[str, dict[str, object]] = {}
    with styled():
        for name, (title, draw) in figures.of(results).items():
            drawing = draw(results)
            if isinstance(drawing, str):
                shown[name] = {"title": title, "caption": drawing, "png": None}
                for suffix in ("png", "pdf"):
                    (folder / f"{name}.{suffix}").unlink(missing_ok=True)
                continue
            width = round(drawing.figure.get_figwidth() * PAGE_PIXELS_AN_INCH)
            encoded = base64.b64encode(write_figure(drawing.figure, folder / name)).decode()
            shown[name] = {"title": title, "caption": drawing.caption, "png": encoded, "width": width}
    return shown
