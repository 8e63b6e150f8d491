"""Gathers all that a report shows into one description, which the page and the Word file render."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from cvrunner.config.config import shown_settings
from cvrunner.core.phrases import counted
from cvrunner.core.units import units_of
from cvrunner.core.versions import VERSION
from cvrunner.report import figures, temporal
from cvrunner.report.checklist import CHECKLIST_TABLES, checklist
from cvrunner.report.concerns import Concern
from cvrunner.report.concerns.study import routine_notes
from cvrunner.report.figures.style import Drawing, files_of_each, styled
from cvrunner.report.methods import methods_text
from cvrunner.report.outline import FIRST_FIGURES, Section, outline
from cvrunner.report.results import Results
from cvrunner.report.summary import Summary, build_summary, class_counts
from cvrunner.report.tables import all_tables
from cvrunner.report.tables.table import Table
from cvrunner.report.wording import capitalised

FLOW_TITLE = "The flow of participants"


@dataclass(frozen=True)
class RenderedFigure:
    """Holds a figure's files. Where there was nothing to draw it has none, and its caption says why."""

    title: str
    caption: str
    files: dict[str, bytes] = field(default_factory=dict)
    png: bytes = b""
    inches: float = 0  # its width


@dataclass(frozen=True)
class FlowStep:
    """This is one box of the participant flow diagram."""

    name: str
    text: str
    left_out: list[str] = field(default_factory=list)  # between this step and the next


@dataclass(frozen=True)
class Contents:
    summary: Summary
    concerns: list[Concern]
    tables: dict[str, Table]
    figures: dict[str, RenderedFigure]
    main: list[Section]
    appendix: list[Section]
    provenance: dict[str, str]
    flows: dict[str, tuple[str, list[FlowStep]]] = field(default_factory=dict)  # each with its title
    methods: list[tuple[str, str]] = field(default_factory=list)
    first_tables: list[str] = field(default_factory=list)  # which stand on the first screen

    @property
    def first_figures(self) -> list[str]:
        return [name for name in FIRST_FIGURES if name in self.figures]

    @property
    def tables_in_order(self) -> dict[str, Table]:
        blocks = (block for section in (*self.main, *self.appendix) for block in section.blocks)
        names = [*self.first_tables, *(name for kind, name in blocks if kind == "table")]
        return {name: self.tables[name] for name in names}

    @property
    def sheets(self) -> dict[str, list[Table]]:
        """The workbook has the printed tables on these few sheets."""
        later = {name for section in self.appendix for _, name in section.blocks}
        sheets: dict[str, list[Table]] = {"results": [], "appendix": [], "checklist": []}
        for name, table in self.tables_in_order.items():
            sheets["checklist" if name in CHECKLIST_TABLES else "appendix" if name in later else "results"].append(
                table
            )
        return sheets


def build_contents(results: Results, draw: bool) -> Contents:
    """Returns the whole report, without figures unless `draw` is true."""
    drawn = draw_figures(results, figures.available(results)) if draw else {}
    shows_errors = "errors" in drawn and bool(drawn["errors"].png)
    tables, flow = all_tables(results) | checklist(results, shows_errors), participant_flow(results)
    present = [("methods", ""), ("provenance", ""), *([("flow", "")] if flow else [])]
    present += [*(("table", name) for name in tables), *(("figure", name) for name in drawn if drawn[name].png)]
    main, appendix = outline(results, present)
    summary, methods = build_summary(results), methods_text(results)
    flows = {"": (FLOW_TITLE, flow)} if flow else {}
    return Contents(summary, results.concerns, tables, drawn, main, appendix, provenance(results), flows, methods)


def draw_figures(results: Results, wanted: figures.Figures, folder: str = "figures/") -> dict[str, RenderedFigure]:
    words = {"noun": results.noun, "metric": results.primary.phrase}
    if results.run:
        words |= {"row": results.row_noun, "magnification": results.run.magnification_noun}
    words |= {key.capitalize(): capitalised(word) for key, word in words.items()}
    with styled():
        drawings = {name: draw(results) for name, (_, draw) in wanted.items()}
    made = {folder + name: each.figure for name, each in drawings.items() if isinstance(each, Drawing)}
    files_of, drawn = dict(zip(made, files_of_each(made), strict=True)), {}
    for name, drawing in drawings.items():
        title = wanted[name][0].format(**words)
        if isinstance(drawing, str):
            drawn[name] = RenderedFigure(title, drawing)
        elif drawing:
            files, inches = files_of[folder + name], drawing.figure.get_figwidth()
            drawn[name] = RenderedFigure(title, drawing.caption, files, files[f"{folder}{name}.png"], inches)
    return drawn


def participant_flow(results: Results) -> list[FlowStep]:
    """Returns the steps from the patients who were listed to those who were scored."""
    if not results.run:
        return []
    record, images, row = results.record, results.stored.images, results.row_noun
    patients = images["patient"].nunique() + sum(each.patients for each in record.left_out)
    rows = len(images) + sum(each.images for each in record.left_out)
    left_out = [
        f"{counted(each.images, row)} and {counted(each.patients, 'patient')}, because {each.reason}"
        for each in record.left_out
    ]
    units, with_rows = units_of(images), "" if row == results.noun else f", with {counted(len(images), row)}"
    steps = [
        FlowStep("Listed", f"{counted(patients, 'patient')}, with {counted(rows, row)}", left_out),
        FlowStep("Analysed", unit_counts(results, units) + with_rows),
    ]
    member = results.stored.splits.query("inner == 0")
    if record.is_temporal:
        for name, held_out in (("Trained on", False), ("Held out and scored", True)):
            counts = unit_counts(results, member[(member["role"] == "test") == held_out])
            steps.append(FlowStep(name, f"{counts}, from {temporal.period(results, held_out)}"))
        return steps
    if record.design == "fixed-split":
        for name, role in (("Trained on", "train"), ("Validated on", "validation")):
            steps.append(FlowStep(name, unit_counts(results, member[member["role"] == role])))
    else:
        sizes = member[member["role"] != "test"].groupby(["repeat", "fold"]).size()
        span = f"{sizes.min():,}" if sizes.min() == sizes.max() else f"{sizes.min():,} to {sizes.max():,}"
        steps.append(FlowStep("Trained on", f"{span} {results.noun}s in each of {counted(len(sizes), 'fold')}"))
    return [*steps, FlowStep("Held out and scored", unit_counts(results, units_of(results.held_out)))]


def unit_counts(results: Results, units: pd.DataFrame) -> str:
    of_patients = f" of {counted(units['patient'].nunique(), 'patient')}" if results.has_units else ""
    classes = class_counts(results, units["label"].to_numpy())
    return f"{counted(len(units), results.noun)} ({classes}){of_patients}"


def provenance(results: Results) -> dict[str, str]:
    """Returns what the report was made from, and with what."""
    if not results.run:
        return {"Report": f"cvrunner {VERSION}", "Bootstrap seed": str(results.seed), **results.sources}
    stored, record = results.stored, results.record
    devices = sorted({f"{fit['device']} with {counted(fit['threads'], 'thread')}" for fit in stored.fits.values()})
    shared = shown_settings(record.config)
    digests = {arm: record.backbones[arm].digest if arm in record.backbones else "none" for arm in record.trained_arms}
    facts = {
        "Last command": f"{record.design}, {record.started}",
        "Data fingerprint": record.data_fingerprint,
        "Starting weights": _key_values(digests),
        "Fits": f"{len(stored.fits):,} on {', '.join(devices)}" if devices else "",
        "Hardware": _key_values(record.hardware),
        "Software": _key_values(record.packages),
        "Settings": _key_values(shared),
        "Notes on the data": " ".join(routine_notes(results)),
    }
    for arm in record.trained_arms:
        settings = record.settings_of(arm).model_dump(mode="json")
        differing = {key: value for key, value in settings.items() if value != shared.get(key, value)}
        facts[f"Settings of {arm}"] = _key_values(differing)
    return {name: text for name, text in facts.items() if text}


def _key_values(facts: dict[str, Any]) -> str:
    return "; ".join(f"{key}: {value}" for key, value in facts.items() if value not in (None, [], {}))
