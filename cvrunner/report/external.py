"""The page that `predict` writes for new patients with labels: an external validation beside the run's own result."""

from dataclasses import replace

import pandas as pd

from cvrunner.core.model_ids import PAIR, ModelId
from cvrunner.core.phrases import counted
from cvrunner.core.versions import VERSION
from cvrunner.evaluation.aligned import model_ids_in
from cvrunner.report import outline
from cvrunner.report.answer import SYNTHETIC, Answer, arm_in_words, class_counts, near_chance, scored_by, title_of
from cvrunner.report.concerns import Concern
from cvrunner.report.contents import Contents, draw_figures
from cvrunner.report.measures import measures_of
from cvrunner.report.outline import Section
from cvrunner.report.page import page_of
from cvrunner.report.results import Results, reduce_run
from cvrunner.report.tables import PATIENT_TABLES
from cvrunner.report.tables.text_table import Cell, Table
from cvrunner.report.verdicts import Verdicts
from cvrunner.report.wording import number, rows_of
from cvrunner.runs.stored import StoredRun

MAIN = outline.tables("classes", "operating_points", "calibration_lines") + outline.figures("confusion")
OTHERS = ("cohort", "probabilities", "decisions")


def external_page(run: StoredRun, patients: pd.DataFrame, seen: int = 0, draw: bool = True) -> bytes:
    """`patients` is like a run's, without repeats and folds, and with any `threshold` that decided.

    `seen` counts those of them who took part in training.
    """
    series = model_ids_in(patients)
    chosen = primary if (primary := (run.record.primary, "mean")) in series else series[0]
    own = reduce_run(run)
    own = replace(own, held_out=rows_of(own.held_out, chosen), reference=chosen, pairs=[], declared=[])
    rows = patients.assign(repeat=0, fold=0)
    thresholds = pd.DataFrame()
    if "threshold" in rows and len(run.thresholds):
        thresholds = rows[["repeat", "fold", "backbone", "method", "threshold"]].drop_duplicates()
    new = replace(own, held_out=rows, thresholds=thresholds, run=None, notes=[])

    names = [*(name for kind, name in MAIN if kind == "table"), *OTHERS]
    tables = {name: table for name in names if (table := PATIENT_TABLES[name](new))} | {"beside": _beside(new, own)}
    drawn = draw_figures(new, [*outline.FIRST_FIGURES, "confusion"]) if draw else {}
    calls = [(kind, name) for kind, name in MAIN if name in (tables if kind == "table" else drawn)]
    contents = Contents(
        answer=_answer(new, own, chosen, seen),
        concerns=[*_concerns(new), *new.concerns],
        tables=tables,
        figures=drawn,
        main=[Section("beside", "Beside the run", outline.tables("beside")), Section("decisions", "Decisions", calls)],
        appendix=[
            Section("patients", "Every method's results", outline.tables(*OTHERS)),
            Section("provenance", "Provenance", [("provenance", "")]),
        ],
        provenance={
            "Report": f"cvrunner {VERSION}",
            "Run": f"{run.record.design}, {run.record.started}",
            "Its data fingerprint": run.record.data_fingerprint,
        },
    )
    return page_of(contents)


def _design(own: Results) -> str:
    return "cross-validation" if own.of_run.stored.record.design == "cv" else "test set"


def _answer(new: Results, own: Results, chosen: ModelId, seen: int) -> Answer:
    measures, record = measures_of(new), own.of_run.stored.record
    model = "a combination of two arms" if chosen[0] == PAIR else arm_in_words(own, chosen[0])
    task = [
        f"The models of a finished run scored {new.scored} ({class_counts(new, new.predictions.labels)}), and were "
        f"not trained again. The model shown is {model}."
    ]
    caveats = [*([SYNTHETIC] if record.synthetic else []), *near_chance(new, measures[0])]
    if seen:
        caveats.insert(0, f"{counted(seen, 'patient')} took part in training, so this is no external validation.")
    earlier = measures_of(own)
    remarks = [f"In the run's own {_design(own)}, on {own.scored}:"]
    remarks += [f"{each.title}: {each.printed(each.estimate)} ({each.interval or 'no interval'})" for each in earlier]
    if measures[0].high < earlier[0].estimate:
        remarks.append(
            f"The AUROC is lower here: its whole interval lies below the run's {number(earlier[0].estimate, 2)}. Look "
            "for differences in the patients, the devices and the labelling."
        )
    kind = "Scores of patients seen in training" if seen else "External validation"
    verdicts = Verdicts(remarks=remarks, heading=f"Beside the {_design(own)}")
    return Answer(kind, title_of(own), task, scored_by(new, "the model"), measures, caveats, verdicts)


def _concerns(new: Results) -> list[Concern]:
    absent = [name for label, name in enumerate(new.classes) if label not in new.predictions.labels]
    text = (
        f"No {new.noun} is of the class {' or '.join(absent)}, so the measures that need it are undefined or omit it."
    )
    return [Concern(text)] if absent else []


def _beside(new: Results, own: Results) -> Table:
    table = Table(
        f"These {new.noun}s, and the run's {_design(own)}",
        f"Estimates with 95 % intervals, for {new.names.model(new.reference)}. The two cohorts are not paired, so no "
        "test compares them. Scores of the probabilities depend on the classes' shares: read each beside its no skill.",
        ["", f"These {new.noun}s", "No skill", _design(own).capitalize(), "No skill"],
    )
    table.add(f"{new.noun.capitalize()}s", f"{len(new.predictions.ids):,}", "", f"{len(own.predictions.ids):,}", "")
    for label, name in enumerate(new.classes):
        counts = [f"{(each.predictions.labels == label).sum():,}" for each in (new, own)]
        table.add(f"Of class {name}", counts[0], "", counts[1], "")
    for here, there in zip(measures_of(new), measures_of(own), strict=True):
        cells = [(Cell(m.printed(m.estimate), m.interval), m.printed(m.no_skill)) for m in (here, there)]
        title = here.title if here.title == there.title else f"{here.title}, and the run's {there.name}"
        table.add(title, *cells[0], *cells[1])
    return table
