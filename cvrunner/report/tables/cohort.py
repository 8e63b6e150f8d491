"""Makes the tables of who was studied, and of how they were split."""

import pandas as pd

from cvrunner.core.phrases import counted
from cvrunner.core.units import units_of
from cvrunner.report import temporal
from cvrunner.report.concerns.study import printed_finding
from cvrunner.report.results import Results
from cvrunner.report.tables.table import Table
from cvrunner.report.wording import capitalised

MAX_MAGNIFICATIONS = 12


def characteristics(results: Results) -> Table:
    rows, names = results.clinical.cohort, results.names
    caption = f"A percentage is of the column's {results.noun}s."
    if others := results.clinical.columns_not_described:
        caption += (
            f" It leaves out {counted(len(others), 'other column')}; name any that it needs with --characteristic."
        )
    table = Table(f"The cohort{_by_class(results)}", caption, ["Characteristic", "All", *results.classes])
    for characteristic, level, *cells in rows.itertuples(index=False):
        name = capitalised(names.of(characteristic))
        table.add(f"{name}, {names.of(level)}" if level else name, *cells)
    return table


def counts(results: Results) -> Table:
    run = results.run
    rows = results.stored.images if run else results.held_out
    shown = results.stored.contrasted_magnifications[:MAX_MAGNIFICATIONS] if run else []
    image_columns = [f"{results.row_noun.capitalize()}s", *map(results.names.of, shown)] if run else []
    caption = "A group is a set of patients who may be alike, such as one person under two ids. No split cuts one."
    caption = " ".join([caption, *results.target.describe_classes(results.classes)])
    if "unit" in rows and results.classes:
        caption += " A patient with units of several classes counts in each of their rows."
    columns = ["Class" if results.target.predicts_classes else "", "Groups", *_counted_columns(results), *image_columns]
    table, classes = (
        Table(f"Counts{_by_class(results).lstrip(',')}", caption, columns),
        results.target.class_of(rows["label"]),
    )
    by_class = [(name, rows[classes == label]) for label, name in enumerate(results.classes)]
    for name, class_rows in (*by_class, ("all", rows)):
        images = [len(class_rows), *((class_rows["magnification"] == each).sum() for each in shown)] if run else []
        table.add(name, *(f"{count:,}" for count in (class_rows["group"].nunique(), *_counts(class_rows), *images)))
    return table


def left_out(results: Results) -> Table:
    row = results.row_noun
    caption = f"Before any split. The patients are those who have no {row} left."
    table = Table("Left out", caption, ["Because", f"{row.capitalize()}s", "Patients"])
    for each in results.record.left_out:
        table.add(each.reason, f"{each.images:,}", f"{each.patients:,}")
    return table


def audit(results: Results) -> Table:
    caption = "Checks, made before any training, for ways in which a model could score well without real skill."
    table = Table("Leakage audit", caption, ["Check", "Result"], 2)
    for finding in results.record.audit:
        table.add(*printed_finding(results, finding))
    return table


def partition(results: Results) -> Table:
    stored, splits = results.stored, results.stored.splits.query("inner == 0")
    caption = "No group is cut."
    parts = [(role, splits[splits["role"] == role]) for role in ("train", "validation", "test")]
    if stored.record.is_temporal:
        parts = [
            (f"{name}, {temporal.period(results, held_out)}", splits[(splits["role"] == "test") == held_out])
            for name, held_out in (("training", False), ("held out", True))
        ]
    elif stored.record.design == "cv":
        caption = f"The held-out patients of each fold. All others are its training patients. {caption}"
        held_out = splits.query("role == 'test'").groupby(["repeat", "fold"])
        parts = [(fold_name(results, *place), units) for place, units in held_out]
    columns = ["Set", "Groups", *_counted_columns(results), *results.classes, f"{results.row_noun.capitalize()}s"]
    table = Table("Partition", caption, columns)
    for name, units in parts:
        images = stored.images["patient"].isin(units["patient"]).sum()
        classes = results.target.class_counts(units["label"])
        table.add(name, *(f"{count:,}" for count in (units["group"].nunique(), *_counts(units), *classes, images)))
    return table


def fold_name(results: Results, repeat: int, fold: int) -> str:
    sites = {(each.repeat, each.fold): each.site for each in results.record.folds}
    site = sites.get((repeat, fold))
    return f"repeat {repeat}, fold {fold}" + ("" if site is None else f" ({results.names.of(site)})")


def _by_class(results: Results) -> str:
    return f", by {'class' if results.target.predicts_classes else 'status'}" if results.classes else ""


def _counted_columns(results: Results) -> list[str]:
    return ["Patients", "Units"] if results.noun == "unit" else ["Patients"]


def _counts(rows: pd.DataFrame) -> list[int]:
    return [rows["patient"].nunique(), *([len(units_of(rows))] if "unit" in rows else [])]
