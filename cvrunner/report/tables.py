"""The report's tables as text cells, for the page and for LaTeX."""

from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import pandas as pd

from cvrunner.core.series import series_name
from cvrunner.core.units import units_of
from cvrunner.evaluation.disagreements import drivers
from cvrunner.evaluation.paired import PAIRED_METRICS, difference
from cvrunner.report.results import Results
from cvrunner.report.wording import METRIC_NAMES, metric_of, number, p_value, pair_name, pair_of

DECISIONS = ("accuracy", "balanced_accuracy", "macro_f1", "sensitivity", "specificity")
PROBABILITIES = ("auroc", "auroc_per_fold", "auprc", "brier", "nll", "ece")
FAMILIES = {"all": "", "primary": "Primary: ", "exploratory": "Exploratory: "}
# The names of all tables that there may be
PATIENT_TABLES = [
    "cohort",
    "decisions",
    "probabilities",
    "drivers",
    *(f"comparisons_{name}" for name in PAIRED_METRICS),
]
RUN_TABLES = ["partition", "backbones", "methods", "audit", "left_out", "winners", "images"]
RUN_TABLES += ["validation_decisions", "validation_probabilities", "validation_images"]


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""
    note: str = ""


@dataclass
class Table:
    title: str
    caption: str
    columns: list[str]
    text_columns: int = 1  # the others hold numbers
    rows: list[tuple[str, list[Cell]]] = field(default_factory=list)

    def add(self, *cells: object, section: str = "") -> None:
        self.rows.append((section, [cell if isinstance(cell, Cell) else Cell(str(cell)) for cell in cells]))

    @property
    def sections(self) -> list[tuple[str, list[list[Cell]]]]:
        return [(name, [cells for _, cells in rows]) for name, rows in groupby(self.rows, lambda row: row[0])]

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(cell.note for _, cells in self.rows for cell in cells if cell.note))


def all_tables(results: Results) -> dict[str, Table]:
    noun = results.noun.capitalize()
    tables = {
        "cohort": _cohort(results),
        "decisions": _metrics(f"{noun} decisions at a threshold of 0.5", results.metrics, DECISIONS, results),
        "probabilities": _metrics(f"{noun} probabilities", results.metrics, PROBABILITIES, results),
        "drivers": _drivers(results),
    }
    for metric, rows in results.comparisons.groupby("metric", sort=False):
        tables[f"comparisons_{metric}"] = _comparisons(metric, rows, noun)
    if run := results.run:
        tables |= {"partition": _partition(results), "backbones": _backbones(results), "methods": _methods(results)}
        tables |= {"audit": _audit(results), "left_out": _left_out(results), "winners": _winners(results)}
        tables["images"] = _images("Held-out images", run.image_metrics)
        if run.validation:
            metrics, images = run.validation
            tables["validation_decisions"] = _metrics("Validation patients: decisions", metrics, DECISIONS, results)
            tables["validation_probabilities"] = _metrics(
                "Validation patients: probabilities", metrics, PROBABILITIES, results
            )
            tables["validation_images"] = _images("Validation images", images)
    return {name: table for name, table in tables.items() if table.rows}


def _estimate(value: float, low: float, high: float, note: str = "", digits: int = 3) -> Cell:
    return Cell(
        number(value, digits), "" if np.isnan(low) else f"{number(low, digits)} to {number(high, digits)}", note
    )


def _counted_columns(results: Results) -> list[str]:
    return ["Patients", "Units"] if "unit" in results.patients else ["Patients"]


def _counts(rows: pd.DataFrame) -> list[int]:
    return [rows["patient"].nunique(), *([len(units_of(rows))] if "unit" in rows else [])]


def _left_out(results: Results) -> Table:
    table = Table(
        "Left out",
        "Before any split. The patients are those who have no image left.",
        ["Because", "Images", "Patients"],
    )
    for each in results.of_run.stored.record.left_out:
        table.add(each.reason, f"{each.images:,}", f"{each.patients:,}")
    return table


def _cohort(results: Results) -> Table:
    rows = results.run.stored.images if results.run else results.patients
    magnifications = results.run.stored.contrasted_magnifications if results.run else []
    columns = ["Class", "Groups", *_counted_columns(results), *(["Images", *magnifications] if results.run else [])]
    table = Table("Patients and images", f"The positive class is {results.classes[1]}.", columns)
    if "unit" in rows:
        table.caption += " A patient with units of both classes counts in both rows."
    for name, own in (*((name, rows[rows["label"] == n]) for n, name in enumerate(results.classes)), ("all", rows)):
        images = [len(own), *((own["magnification"] == each).sum() for each in magnifications)] if results.run else []
        table.add(name, *(f"{count:,}" for count in (own["group"].nunique(), *_counts(own), *images)))
    return table


def _audit(results: Results) -> Table:
    table = Table("Leakage audit", "Made on the decoded images, before any training.", ["Check", "Result"], 2)
    for finding in results.of_run.stored.record.audit:
        table.add(finding.check, finding.text)
    return table


def _partition(results: Results) -> Table:
    stored = results.of_run.stored
    splits = stored.splits[stored.splits["inner"] == 0]
    if stored.record.design == "cv":
        caption = "The held-out patients of each fold. All others train and calibrate it. No group is cut."
        parts = [
            (f"repeat {r}, fold {f}", own) for (r, f), own in splits.query("role == 'test'").groupby(["repeat", "fold"])
        ]
    else:
        caption = "No group is cut."
        parts = [(role, splits[splits["role"] == role]) for role in ("train", "validation", "test")]
    table = Table("Partition", caption, ["Set", "Groups", *_counted_columns(results), *results.classes, "Images"])
    for name, own in parts:
        images = stored.images["patient"].isin(own["patient"]).sum()
        counts = own["group"].nunique(), *_counts(own), *np.bincount(own["label"]), images
        table.add(name, *(f"{count:,}" for count in counts))
    return table


def _winners(results: Results) -> Table:
    stored = results.of_run.stored
    states = ("finished", "stopped", "failed")
    table = Table(
        "Each fold's winner",
        "The settings that the fold's members trained with, and how many of its trials finished, were stopped by ASHA "
        "or failed. The NLL chose the winner, so it is optimistic.",
        ["Fold", "Trial", *stored.search_space, "Validation NLL", *(state.capitalize() for state in states)],
    )
    for (backbone, repeat, fold), own in (
        stored.trials.groupby(["backbone", "repeat", "fold"]) if stored.search_space else []
    ):
        winner = own[own["winner"]].iloc[0]
        settings = (f"{winner[name]:.3g}" for name in stored.search_space)
        counts = ((own["state"] == state).sum() for state in states)
        cells = winner["trial"], *settings, number(winner["nll"]), *counts
        table.add(f"repeat {repeat}, fold {fold}", *cells, section=backbone)
    return table


def _backbones(results: Results) -> Table:
    run, noun = results.of_run, results.noun.capitalize()
    table = Table(
        "Backbones",
        f"Held-out results; {results.noun}s are scored by the plain mean. Temperatures are the median and "
        "range over folds.",
        ["Backbone", "Parameters", "Folds as primary", "Temperature", "Image AUROC", f"{noun} AUROC", f"{noun} Brier"],
    )
    overall = run.image_metrics.drop_duplicates("backbone").set_index("backbone")
    for name, folds in run.calibration.groupby("backbone", sort=False):
        t = folds["temperature"]
        table.add(
            name,
            f"{run.stored.record.backbones[name].parameters / 1e6:.1f} M",
            f"{(folds['rank'] == 'primary').sum()} of {len(folds)}",
            _estimate(t.median(), t.min() if len(t) > 1 else np.nan, t.max(), digits=2),
            number(overall.loc[name, "auroc"]),
            *(
                _estimate(*metric_of(results, (name, "mean"), m)[["estimate", "low", "high"]])
                for m in ("auroc", "brier")
            ),
        )
    return table


def _methods(results: Results) -> Table:
    table = Table(
        "Methods", f"How a {results.noun}'s images become one probability.", ["Method", "Score"], text_columns=2
    )
    for name in results.patients["method"].unique():
        table.add(name, results.of_run.stored.record.rules[name].description)
    return table


def _metrics(title: str, metrics: pd.DataFrame, names: tuple[str, ...], results: Results) -> Table:
    shown = [name for name in names if name != "auroc_per_fold" or results.predictions.fold_count > 1]
    caption = "Estimates with unadjusted 95 % intervals."
    if "ece" in names:
        caption += " ECE is descriptive only."
    table = Table(title, caption, ["Method", *(METRIC_NAMES[name] for name in shown)])
    for (backbone, method), own in metrics.groupby(["backbone", "method"], sort=False):
        cells = own.set_index("metric").loc[shown, ["estimate", "low", "high", "note"]]
        table.add(method, *(_estimate(*cell) for cell in cells.itertuples(index=False)), section=backbone)
    return table


def _comparisons(metric: str, rows: pd.DataFrame, noun: str) -> Table:
    tests = {"p_patient": f"p, {noun.lower()}s", "p_fold": "p, folds", "p_refit": "p, refit", "p_holm": "p, Holm"}
    tests = {column: name for column, name in tests.items() if rows[column].notna().any()}
    has_counts, judged = rows["better"].notna().any(), metric == "brier"
    table = Table(
        f"Paired differences: {METRIC_NAMES[metric]}",
        "Method minus reference, with an approximate 95 % interval. Holm's correction applies to the largest p.",
        ["Method", "Difference", *tests.values()],
    )
    if "p_refit" in tests:
        table.caption += " The refit test doubles the standard errors where the luck of training does not cancel."
    if has_counts:
        table.caption += f" {noun}s: how many did better / worse / the same."
        table.columns.append(f"{noun}s")
    if judged:
        table.columns += ["Detectable", "Verdict"]
    rows = rows.assign(section=[_section(row) for _, row in rows.iterrows()])
    for section, own in rows.groupby("section", sort=False):
        for _, row in own.iterrows():
            cells = [
                row["method"],
                _estimate(row["difference"], row["low"], row["high"], row["note"], 4 if judged else 3),
            ]
            cells += ["" if column == "p_refit" and np.isnan(row[column]) else p_value(row[column]) for column in tests]
            if has_counts:
                cells.append(f"{row['better']} / {row['worse']} / {row['tied']}")
            if judged:
                cells += [number(row["detectable"]), row["verdict"]]
            table.add(*cells, section=section)
    return table


def _section(row: pd.Series) -> str:
    (backbone, _), reference = pair_of(row)
    return f"{FAMILIES[row['family']]}{backbone + ', ' if backbone else ''}against {series_name(reference)}"


def _drivers(results: Results) -> Table:
    table = Table(
        f"The {results.noun}s behind each Brier difference",
        "The three largest differences, and their share of the sum of squares.",
        ["Comparison", f"{results.noun.capitalize()}s", "Share"],
        text_columns=2,
    )
    data = results.predictions
    for _, row in results.brier[results.brier["verdict"] != "identical"].iterrows():
        d = difference(data, pair_of(row), "brier").each_patient
        assert d is not None
        named = ", ".join(f"{data.patients[i]} ({number(d[i])})" for i in drivers(d))
        table.add(pair_name(pair_of(row)), named, f"{row['top3_share']:.0%}")
    return table


def _images(title: str, metrics: pd.DataFrame) -> Table:
    names = {"accuracy": "Accuracy", "mean_patient_accuracy": "Per-patient accuracy"}
    names |= {name: METRIC_NAMES[name] for name in ("macro_f1", "auroc", "brier", "nll", "ece")}
    table = Table(
        title,
        "After the temperature. Per-patient accuracy is the mean over patients of the share of their images called "
        "correctly, which older BreakHis papers report. A patient's images are not independent, so there are no "
        "intervals.",
        ["Magnification", "Images", *names.values()],
    )
    if metrics["magnification"].nunique() == 2:
        metrics = metrics.query("magnification == 'all'")  # the only other row would repeat it
    for _, row in metrics.iterrows():
        cells = (Cell(number(row[name]), note=row["note"] if np.isnan(row[name]) else "") for name in names)
        table.add(row["magnification"], f"{row['images']:,}", *cells, section=row["backbone"])
    return table
