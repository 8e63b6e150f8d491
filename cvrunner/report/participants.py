"""The flow of participants, from those who were listed to those who were scored."""

from dataclasses import dataclass, field

import pandas as pd

from cvrunner.core.phrases import counted
from cvrunner.core.units import units_of
from cvrunner.report.answer import class_counts
from cvrunner.report.results import Results


@dataclass(frozen=True)
class Step:
    name: str
    text: str
    left_out: list[str] = field(default_factory=list)  # between this step and the next


def flow_of(results: Results) -> list[Step]:
    if not (run := results.run):
        return []
    record, images, row = run.stored.record, run.stored.images, run.row_noun
    patients = images["patient"].nunique() + sum(each.patients for each in record.left_out)
    rows = len(images) + sum(each.images for each in record.left_out)
    left_out = [
        f"{counted(each.images, row)} and {counted(each.patients, 'patient')}, because {each.reason}"
        for each in record.left_out
    ]
    units = units_of(images)
    steps = [
        Step("Listed", f"{counted(patients, 'patient')}, with {counted(rows, row)}", left_out),
        Step("Analysed", f"{_who(results, units)}, with {counted(len(images), row)}"),
    ]
    member = run.stored.splits.query("inner == 0")
    if record.design == "fixed-split":
        for name, role in (("Trained on", "train"), ("Validated on", "validation")):
            steps.append(Step(name, _who(results, member[member["role"] == role])))
    else:
        sizes = member[member["role"] != "test"].groupby(["repeat", "fold"]).size()
        span = f"{sizes.min():,}" if sizes.min() == sizes.max() else f"{sizes.min():,} to {sizes.max():,}"
        steps.append(Step("Trained on", f"{span} {results.noun}s in each of {counted(len(sizes), 'fold')}"))
    return [*steps, Step("Held out and scored", _who(results, units_of(results.held_out)))]


def _who(results: Results, units: pd.DataFrame) -> str:
    of_patients = f" of {counted(units['patient'].nunique(), 'patient')}" if "unit" in units else ""
    classes = class_counts(results, units["label"].to_numpy())
    return f"{counted(len(units), results.noun)} ({classes}){of_patients}"
