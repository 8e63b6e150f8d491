"""Gathers an external validation into the description that the page, the Word file and the workbook render."""

from dataclasses import replace

from cvrunner.core.formats import table_files, table_names
from cvrunner.core.paths import file_name
from cvrunner.core.phrases import counted
from cvrunner.core.versions import VERSION
from cvrunner.report import figures, outline
from cvrunner.report.build import PAGE, WORD_FILE, WORKBOOK
from cvrunner.report.checklist import CHECKLIST_TABLES
from cvrunner.report.contents import FLOW_TITLE, Contents, FlowStep, RenderedFigure, draw_figures, unit_counts
from cvrunner.report.excel_file import excel_file
from cvrunner.report.figures.forest_plots import ForestRow, forest_plot
from cvrunner.report.figures.labeller import Labeller
from cvrunner.report.figures.style import GREY, GUIDE, figure_files, figure_names, styled
from cvrunner.report.latex import tabular
from cvrunner.report.outline import FIRST_FIGURES, ContentKey, Section
from cvrunner.report.page import html_page
from cvrunner.report.summary import headline_metrics
from cvrunner.report.tables import PATIENT_TABLES, RUN_TABLES, Tables, make_tables, paired_tables
from cvrunner.report.tables.table import Table
from cvrunner.report.validation import tables as own
from cvrunner.report.validation.methods import validation_checklist, validation_methods
from cvrunner.report.validation.results import FILES, CohortResults, Validation
from cvrunner.report.validation.summary import development_metrics, validation_summary
from cvrunner.report.word_file import word_file
from cvrunner.targets.interface import Target

RESULTS = [
    *outline.tables("models", "verdicts"),
    *outline.figures("forest"),
    *outline.tables("classes", "operating_points", "further_points", "calibration_lines", "risk_groups"),
    *outline.figures("confusion", "decision_curve"),
    *(("table", "subgroups"), ("figure", "subgroups"), ("table", "sites"), ("figure", "sites")),
]
FIGURES = [*FIRST_FIGURES, *(name for kind, name in RESULTS if kind == "figure"), "curves"]
SHARED = ("side_by_side", "characteristics")


def _cohort_tables(target: Target) -> Tables:
    of_cohort: dict = {name: getattr(own, name) for name in ("shift", "updating", "further_points", "audit")}
    of_run = {name: RUN_TABLES[name] for name in ("subgroups", "sites")}
    return PATIENT_TABLES | of_run | paired_tables(target.paired_metrics) | of_cohort


def _folders(names: list[str]) -> list[str]:
    """One cohort's figures and LaTeX tables lie where a run's do. Several have a folder each."""
    return [f"{file_name(name)}/" for name in names] if len(names) > 1 else [""]


def possible_files(cohorts: list[str], target: Target) -> list[str]:
    """Lists every file that the report may write, so that a user's file of that name is refused at once."""
    names = [PAGE, WORD_FILE, WORKBOOK, *table_names(*FILES), *figure_names("figures/side_by_side")]
    names += [f"latex/{name}.tex" for name in SHARED]
    for folder in _folders(cohorts):
        names += [f"latex/{folder}{name}.tex" for name in _cohort_tables(target)]
        names += figure_names(*(f"figures/{folder}{name}" for name in FIGURES))
    return names


def validation_files(validation: Validation, draw: bool) -> dict[str, bytes]:
    """Returns the report. It has the figures, the Word file and the workbook only if `draw` is true."""
    contents, cohorts = validation_contents(validation, draw), validation.cohorts
    files = {name: content for drawn in contents.figures.values() for name, content in drawn.files.items()}
    for name, rows in validation.tables.items():
        files |= table_files(name, rows)
    files |= {f"latex/{name}.tex": tabular(contents.tables[name]).encode() for name in SHARED}
    for results, folder in zip(cohorts, _folders([each.cohort.name for each in cohorts]), strict=True):
        for name in _cohort_tables(results.target):
            if table := contents.tables.get(_key(validation, results, name)):
                files[f"latex/{folder}{name}.tex"] = tabular(table).encode()
    if draw:
        files |= {WORD_FILE: word_file(contents), WORKBOOK: excel_file(contents.sheets, validation.tables)}
    return files | {PAGE: html_page(contents)}


def validation_contents(validation: Validation, draw: bool) -> Contents:
    cohorts, is_alone = validation.cohorts, len(validation.cohorts) == 1
    tables = {name: getattr(own, name)(validation) for name in SHARED} | validation_checklist(validation)
    drawn = {"side_by_side": _side_by_side(validation)} if draw else {}
    for results, folder in zip(cohorts, _folders([each.cohort.name for each in cohorts]), strict=True):
        tables |= _titled(validation, results, make_tables(results, _cohort_tables(results.target)))
        drawn |= _titled(validation, results, _figures(results, f"figures/{folder}") if draw else {})
    flows = {_key(validation, each, "flow"): (validation.titled(each, FLOW_TITLE), _flow(each)) for each in cohorts}
    present = {*outline.tables(*tables), *outline.figures(*(name for name in drawn if drawn[name].png))}

    def of(results: CohortResults, blocks: list[ContentKey]) -> list[ContentKey]:
        keys = ((kind, _key(validation, results, name)) for kind, name in blocks)
        return [key for key in keys if key in present]

    def of_all(*names: str) -> list[ContentKey]:
        return [block for each in cohorts for block in of(each, outline.tables(*names))]

    participants = [*(("flow", name) for name in flows), *outline.tables("characteristics"), *of_all("shift")]
    leading = [] if is_alone else outline.figures(*FIRST_FIGURES)
    main = [
        Section("side-by-side", "Side by side", [key for key in outline.figures("side_by_side") if key in present]),
        Section("participants", "Participants", participants),
        *(
            Section(_key(validation, each, "results"), validation.titled(each, "Results"), of(each, leading + RESULTS))
            for each in cohorts
        ),
        Section("updating", "Updating", of_all("updating")),
    ]
    placed = [*RESULTS, *outline.tables("shift", "updating")]
    others = [each for each in outline.tables(*_cohort_tables(validation.first.target)) if each not in placed]
    others += outline.figures("curves")
    appendix = [
        Section("methods", "Methods text", [("methods", "")]),
        Section("checklist", "Checklist: TRIPOD+AI and CLAIM", outline.tables(*CHECKLIST_TABLES)),
        *(
            Section(_key(validation, each, "more"), validation.titled(each, "Every result"), of(each, others))
            for each in cohorts
        ),
        Section("provenance", "Provenance", [("provenance", "")]),
    ]
    return Contents(
        validation_summary(validation),
        validation.concerns,
        tables,
        drawn,
        [section for section in main if section.blocks],
        appendix,
        _provenance(validation),
        flows,
        validation_methods(validation),
        first_tables=["side_by_side"],
    )


def _key(validation: Validation, results: CohortResults, name: str) -> str:
    """A cohort goes by its number, because a workbook's sheets have short names."""
    names = [each.cohort.name for each in validation.cohorts]
    return f"{name}_{1 + names.index(results.cohort.name)}" if len(names) > 1 else name


def _titled(
    validation: Validation, results: CohortResults, blocks: dict[str, Table] | dict[str, RenderedFigure]
) -> dict:
    return {
        _key(validation, results, name): replace(block, title=validation.titled(results, block.title))
        for name, block in blocks.items()
    }


def _figures(results: CohortResults, folder: str) -> dict[str, RenderedFigure]:
    lacking = [name for name in ("subgroups", "sites") if getattr(results.clinical, name).empty]
    registry = figures.PATIENT_FIGURES | figures.RUN_FIGURES
    return draw_figures(results, {name: registry[name] for name in FIGURES if name not in lacking}, folder)


def _side_by_side(validation: Validation) -> RenderedFigure:
    words, first = Labeller(), validation.first
    names = [f"Development (n = {validation.development.scored_units:,})"]
    names += [f"{words.text(each.cohort.name, 24)} (n = {len(each.predictions.ids):,})" for each in validation.cohorts]
    every = [each[:3] for each in (development_metrics(validation), *map(headline_metrics, validation.cohorts))]
    rows = [
        ForestRow(name, [(each.estimate, each.low, each.high) for each in metrics])
        for name, metrics in zip(names, every, strict=True)
    ]
    with styled():
        figure, axes = forest_plot(
            [replace(rows[0], colour=GREY, marker="D"), *rows[1:]], [each.title for each in every[1]]
        )
        for panel, earlier in zip(axes, every[0], strict=True):
            panel.axvline(earlier.estimate, **GUIDE)
        words.set_fonts(figure)
        files = figure_files("figures/side_by_side", figure)
    caption = f"{first.names.model(first.primary_model)}, with 95 % intervals. The dotted line is that of development."
    return RenderedFigure(
        "The cohorts side by side", caption, files, files["figures/side_by_side.png"], figure.get_figwidth()
    )


def _flow(results: CohortResults) -> list[FlowStep]:
    everyone, row = results.cohort.everyone, results.row_noun
    patients, rows, units = everyone.images["patient"].nunique(), len(everyone.images), results.labelled.units
    left_out = [
        f"{counted(each.images, row)} and {counted(each.patients, 'patient')}, because {each.reason}"
        for each in everyone.left_out
    ]
    listed = (
        patients + sum(each.patients for each in everyone.left_out),
        rows + sum(each.images for each in everyone.left_out),
    )
    blank = len(everyone.units) - len(units)
    return [
        FlowStep("Listed", f"{counted(listed[0], 'patient')}, with {counted(listed[1], row)}", left_out),
        FlowStep(
            "Scored",
            f"{counted(patients, 'patient')}, with {counted(rows, row)}",
            [f"{counted(blank, results.noun)} without a label"] if blank else [],
        ),
        FlowStep("Analysed", unit_counts(results, units)),
    ]


def _provenance(validation: Validation) -> dict[str, str]:
    record = validation.model.record
    return {
        "Report": f"cvrunner {VERSION}",
        "Model": f"{'exported from' if validation.model.is_exported else 'the folds of'} the run of {record.started}",
        "Its identity": record.identity,
        "Its data fingerprint": record.data_fingerprint,
        "Its software": "; ".join(f"{name}: {version}" for name, version in record.packages.items()),
    }
