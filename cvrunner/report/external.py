"""Writes the page of an external validation, in which `predict` sets new patients beside the run's own result."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from cvrunner.core.model_ids import ModelId
from cvrunner.core.phrases import counted
from cvrunner.core.versions import VERSION
from cvrunner.evaluation.predictions import model_ids_in, model_rows, with_decisions
from cvrunner.report import outline
from cvrunner.report.concerns import Concern
from cvrunner.report.contents import Contents, draw_figures
from cvrunner.report.outline import Section
from cvrunner.report.page import html_page
from cvrunner.report.results import Results, analyse_run
from cvrunner.report.summary import (
    SYNTHETIC,
    Summary,
    arm_in_words,
    class_counts,
    headline_metrics,
    near_chance,
    scored_by,
    study_title,
)
from cvrunner.report.tables import PATIENT_TABLES, make_tables
from cvrunner.report.tables.table import Cell, Table
from cvrunner.report.verdicts import Verdicts
from cvrunner.report.wording import number
from cvrunner.runs.stored import StoredRun

MAIN = outline.tables("classes", "operating_points", "calibration_lines", "risk_groups") + outline.figures("confusion")
OTHERS = ("cohort", "probabilities", "decisions")


def external_page(
    run: StoredRun, patients: pd.DataFrame, seen: int = 0, draw: bool = True, notes: Sequence[str] = ()
) -> bytes:
    """Returns the page as HTML.

    `patients` is like a run's table, without repeats and folds, and with any thresholds that decided. `seen` counts
    those of them who took part in training. `notes` say what was left out of the new table.
    """
    models = model_ids_in(patients)
    internal = analyse_run(run)
    chosen = internal.primary_model if internal.primary_model in models else models[0]
    internal = replace(
        internal,
        held_out=model_rows(internal.held_out, chosen),
        primary_model=chosen,
        pairs=[],
        declared=[],
        redundant=(),
    )
    rows = with_decisions(patients.assign(repeat=0, fold=0), internal.target)
    external = replace(internal, held_out=rows, run=None, notes=list(notes))

    names = [*(name for kind, name in MAIN if kind == "table"), *OTHERS]
    tables = make_tables(external, {name: PATIENT_TABLES[name] for name in names})
    tables["beside"] = _side_by_side(external, internal)
    drawn = draw_figures(external, [*outline.FIRST_FIGURES, "confusion"]) if draw else {}
    decisions = [(kind, name) for kind, name in MAIN if name in (tables if kind == "table" else drawn)]
    contents = Contents(
        summary=_summary(external, internal, chosen, seen),
        concerns=[*_concerns(external), *external.concerns],
        tables=tables,
        figures=drawn,
        main=[
            Section("beside", "Beside the run", outline.tables("beside")),
            *([Section("decisions", "Decisions", decisions)] if decisions else []),
        ],
        appendix=[
            Section("patients", "Every method's results", outline.tables(*(name for name in OTHERS if name in tables))),
            Section("provenance", "Provenance", [("provenance", "")]),
        ],
        provenance={
            "Report": f"cvrunner {VERSION}",
            "Run": f"{run.record.design}, {run.record.started}",
            "Its data fingerprint": run.record.data_fingerprint,
        },
    )
    return html_page(contents)


def _design(internal: Results) -> str:
    return "cross-validation" if internal.record.design == "cv" else "test set"


def _summary(external: Results, internal: Results, chosen: ModelId, seen: int) -> Summary:
    metrics, record = headline_metrics(external), internal.record
    model = arm_in_words(internal, chosen[0])
    counts = class_counts(external, external.predictions.labels)
    task = [
        f"The models of a finished run scored {external.scored} ({counts}), and were not trained again. The model "
        f"shown is {model}."
    ]
    caveats = [*([SYNTHETIC] if record.synthetic else []), *near_chance(external, metrics[0])]
    if seen:
        caveats.insert(0, f"{counted(seen, 'patient')} took part in training, so this is no external validation.")
    earlier = headline_metrics(internal)
    remarks = [f"In the run's own {_design(internal)}, on {internal.scored}:"]
    remarks += [f"{each.title}: {each.printed(each.estimate)} ({each.interval or 'no interval'})" for each in earlier]
    if metrics[0].high < earlier[0].estimate:
        remarks.append(
            f"The {metrics[0].metric.title} is lower here: its whole interval lies below the run's "
            f"{number(earlier[0].estimate, 2)}. Look for differences in the patients, the devices and the labelling."
        )
    kind = "Scores of patients seen in training" if seen else "External validation"
    verdicts = Verdicts(remarks=remarks, heading=f"Beside the {_design(internal)}")
    return Summary(kind, study_title(internal), task, scored_by(external, "the model"), metrics, caveats, verdicts)


def _concerns(external: Results) -> list[Concern]:
    counts = external.target.count_by_class(external.predictions.labels, external.predictions.groups)
    absent = [external.classes[label] for label in counts.index[counts == 0]]
    classes = " or ".join(absent)
    text = f"No {external.noun} is of the class {classes}, so the measures that need it are undefined or omit it."
    return [Concern(text)] if absent else []


def _side_by_side(external: Results, internal: Results) -> Table:
    table = Table(
        f"These {external.noun}s, and the run's {_design(internal)}",
        f"Estimates with 95 % intervals, for {external.names.model(external.primary_model)}. The two cohorts are not "
        "paired, so no test compares them. Scores of errors depend on the mix of outcomes: read each beside its no "
        "skill.",
        ["", f"These {external.noun}s", "No skill", _design(internal).capitalize(), "No skill"],
    )
    sizes = [f"{len(each.predictions.ids):,}" for each in (external, internal)]
    table.add(f"{external.noun.capitalize()}s", sizes[0], "", sizes[1], "")
    for label, name in enumerate(external.classes):
        counts = [f"{each.target.class_counts(each.predictions.labels)[label]:,}" for each in (external, internal)]
        table.add(
            f"Of class {name}" if external.target.predicts_classes else f"Status: {name}", counts[0], "", counts[1], ""
        )
    for new, old in zip(headline_metrics(external), headline_metrics(internal), strict=True):
        cells = [(Cell(m.printed(m.estimate), m.interval), m.printed(m.no_skill)) for m in (new, old)]
        title = new.title if new.title == old.title else f"{new.title}, and the run's {old.name}"
        table.add(title, *cells[0], *cells[1])
    return table
