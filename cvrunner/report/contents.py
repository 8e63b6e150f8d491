"""All that a report shows, ready for the page and the Word file."""

from collections.abc import Collection
from dataclasses import dataclass, field

from cvrunner.report import figures
from cvrunner.report.answer import Answer, answer_of
from cvrunner.report.checklist import checklist
from cvrunner.report.concerns import Concern
from cvrunner.report.figures.style import figure_files, styled
from cvrunner.report.methods import methods_text
from cvrunner.report.names import metric_name
from cvrunner.report.outline import FIRST_FIGURES, Section, outline
from cvrunner.report.participants import Step, flow_of
from cvrunner.report.provenance import provenance
from cvrunner.report.results import Results
from cvrunner.report.tables import all_tables
from cvrunner.report.tables.text_table import Table
from cvrunner.report.wording import capitalised


@dataclass(frozen=True)
class Drawn:
    """A figure. Where there was nothing to draw it has no files, and its caption says why."""

    title: str
    caption: str
    files: dict[str, bytes] = field(default_factory=dict)
    png: bytes = b""
    inches: float = 0  # its width


@dataclass(frozen=True)
class Contents:
    answer: Answer
    concerns: list[Concern]
    tables: dict[str, Table]
    figures: dict[str, Drawn]
    main: list[Section]
    appendix: list[Section]
    provenance: dict[str, str]
    flow: list[Step] = field(default_factory=list)
    methods: list[tuple[str, str]] = field(default_factory=list)

    @property
    def first_figures(self) -> list[str]:
        return [name for name in FIRST_FIGURES if name in self.figures]

    @property
    def tables_in_order(self) -> dict[str, Table]:
        blocks = (block for section in (*self.main, *self.appendix) for block in section.blocks)
        return {name: self.tables[name] for kind, name in blocks if kind == "table"}


def contents_of(results: Results, draw: bool) -> Contents:
    tables, flow = all_tables(results) | checklist(results), flow_of(results)
    drawn = draw_figures(results, figures.of(results)) if draw else {}
    there = [("methods", ""), ("provenance", ""), *([("flow", "")] if flow else [])]
    there += [*(("table", name) for name in tables), *(("figure", name) for name in drawn if drawn[name].png)]
    main, appendix = outline(results, there)
    return Contents(
        answer=answer_of(results),
        concerns=results.concerns,
        tables=tables,
        figures=drawn,
        main=main,
        appendix=appendix,
        provenance=provenance(results),
        flow=flow,
        methods=methods_text(results),
    )


def draw_figures(results: Results, names: Collection[str]) -> dict[str, Drawn]:
    words = {"noun": results.noun, "magnification": results.run.magnification_noun if results.run else ""}
    words["metric"] = metric_name(results.primary_metric)
    words |= {key.capitalize(): capitalised(word) for key, word in words.items()}
    drawn, registry = {}, figures.of(results)
    with styled():
        for name in names:
            title, draw = registry[name]
            drawing, title = draw(results), title.format(**words)
            if isinstance(drawing, str):
                drawn[name] = Drawn(title, drawing)
            else:
                files = figure_files(f"figures/{name}", drawing.figure)
                inches = drawing.figure.get_figwidth()
                drawn[name] = Drawn(title, drawing.caption, files, files[f"figures/{name}.png"], inches)
    return drawn
