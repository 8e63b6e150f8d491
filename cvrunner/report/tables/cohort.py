"""Makes the tables of who was studied, and of how they were split."""

import pandas as pd

from cvrunner.core.phrases import counted
from cvrunner.core.units import units_of
from cvrunner.report import temporal
from cvrunner.report.concerns.study import printed_finding
from cvrunner.report.results import Results
from cvrunner.report.tables.table import Table

MAX_MAGNIFICATIONS = 12
GROUPS = "A group is a set of patients who may be alike, such as one person under two ids, and was never split."


def characteristics(results: Results) -> Table:
    rows, names = results.clinical.cohort, results.names
    caption = f"A percentage is of the column's {results.noun}s."
    if others := results.clinical.columns_not_described:
        caption += (
            f" It leaves out {counted(len(others), 'other column')}; name any that it needs with --characteristic."
        )
    table = Table(f"The cohort{_by_class(results)}", caption, ["Characteristic", "All", *results.classes])
    for characteristic, level, *cells in rows.itertuples(index=False):
        name = results.characteristic_name(characteristic)
        row = f"{name}, {names.of(level)}" if level else name
        # Where each row of the cohort is a unit, or each unit a patient, two counts have one name.
        if (row, *cells) not in ((*(cell.text for cell in each),) for _, each in table.rows[:3]):
            table.add(row, *cells)
    return table


def counts(results: Results) -> Table:
    run = results.run
    rows = results.stored.images if run else results.held_out
    shown = results.stored.contrasted_magnifications[:MAX_MAGNIFICATIONS] if run else []
    image_columns = [f"{results.row_noun.capitalize()}s", *map(results.names.of, shown)] if run else []
    caption = " ".join([*([GROUPS] if results.has_groups else []), *results.target.describe_classes(results.classes)])
    if results.has_units and results.classes:
        caption += f" A patient with {results.noun}s of several classes counts in each of their rows."
    columns = ["Class" if results.target.predicts_classes else "", *_counted_columns(results), *image_columns]
    table, classes = (
        Table(f"Counts{_by_class(results).lstrip(',')}", caption, columns),
        results.target.class_of(rows["label"]),
    )
    by_class = [(name, rows[classes == label]) for label, name in enumerate(results.classes)]
    for name, class_rows in (*by_class, ("all", rows)):
        images = [len(class_rows), *((class_rows["magnification"] == each).sum() for each in shown)] if run else []
        table.add(name, *(f"{count:,}" for count in (*_counts(results, class_rows), *images)))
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
    caption = results.grouped("No group is in two sets.")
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
    columns = ["Set", *_counted_columns(results), *results.classes, f"{results.row_noun.capitalize()}s"]
    table = Table("Partition", caption, columns)
    for name, units in parts:
        images = stored.images["patient"].isin(units["patient"]).sum()
        classes = results.target.class_counts(units["label"])
        table.add(name, *(f"{count:,}" for count in (*_counts(results, units), *classes, images)))
    return table


def fold_name(results: Results, repeat: int, fold: int) -> str:
    sites = {(each.repeat, each.fold): each.site for each in results.record.folds}
    site = sites.get((repeat, fold))
    return f"repeat {repeat}, fold {fold}" + ("" if site is None else f" ({results.names.of(site)})")


def _by_class(results: Results) -> str:
    return f", by {'class' if results.target.predicts_classes else 'status'}" if results.classes else ""


def _counted_columns(results: Results) -> list[str]:
    return [*["Groups"] * results.has_groups, "Patients", *[f"{results.noun.capitalize()}s"] * _counts_units(results)]


def _counts_units(results: Results) -> bool:
    """Where each row of a run's cohort is a unit, the column of rows counts them already."""
    return results.has_units and not (results.run and results.noun == results.row_noun)


def _counts(results: Results, rows: pd.DataFrame) -> list[int]:
    groups, patients = rows["group"].nunique(), rows["patient"].nunique()
    return [*[groups] * results.has_groups, patients, *[len(units_of(rows))] * _counts_units(results)]
