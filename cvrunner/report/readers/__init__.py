"""Writes the report of a reader study: its tables of numbers, the page, the Word file and the workbook."""

from dataclasses import dataclass
from typing import cast

import pandas as pd

from cvrunner.core.formats import table_files, table_names
from cvrunner.core.store import Store
from cvrunner.evaluation.readers import ReaderResults
from cvrunner.report.build import PAGE, WORD_FILE, WORKBOOK
from cvrunner.report.concerns import Concern
from cvrunner.report.contents import Contents, RenderedFigure
from cvrunner.report.excel_file import excel_file
from cvrunner.report.figures.style import figure_files, figure_names, styled
from cvrunner.report.outline import Section
from cvrunner.report.page import html_page
from cvrunner.report.readers.concerns import concerns
from cvrunner.report.readers.figure import roc_figure
from cvrunner.report.readers.methods import methods_text
from cvrunner.report.readers.summary import ReaderSummary, build_summary
from cvrunner.report.readers.tables import printed_tables
from cvrunner.report.summary import Summary
from cvrunner.report.word_file import word_file

FIGURE, TESTS = "figures/readers_roc", "reader_tests"
# Each file of numbers, and the table of `ReaderResults` that it holds
DATA = {TESTS: "tests", "reader_means": "means", "reader_metrics": "by_reader", "reader_agreement": "agreement"}
READER_REPORT = [PAGE, WORD_FILE, WORKBOOK, *figure_names(FIGURE), *table_names(*DATA)]


@dataclass(frozen=True)
class ReaderReport:
    results: ReaderResults
    summary: ReaderSummary
    concerns: list[Concern]


def reader_report(results: ReaderResults) -> ReaderReport:
    return ReaderReport(results, build_summary(results), concerns(results))


def write_reader_report(report: ReaderReport, provenance: dict[str, str], store: Store) -> None:
    results = report.results
    with styled():
        drawing = roc_figure(results)
        files = figure_files(FIGURE, drawing.figure)
    title = "The readers on the model's ROC curve" if results.study.model else "The readers in ROC space"
    figure = RenderedFigure(title, drawing.caption, {}, files[f"{FIGURE}.png"], drawing.figure.get_figwidth())
    printed = printed_tables(results)
    blocks = [("figure", "readers"), *(("table", name) for name in printed)]
    main = [Section("results", "Figure and tables", blocks)]
    # The Word file reads only the kind, the title and the paragraphs of a summary.
    summary, methods = cast(Summary, report.summary), methods_text(results)
    contents = Contents(summary, report.concerns, printed, {"readers": figure}, main, [], provenance, methods=methods)
    data: dict[str, pd.DataFrame] = {name: getattr(results, table) for name, table in DATA.items()}
    for name, rows in data.items():
        files |= table_files(name, rows)
    files |= {
        PAGE: html_page(contents, "readers"),
        WORD_FILE: word_file(contents),
        WORKBOOK: excel_file(contents.sheets, data),
    }
    store.write_all(files)
