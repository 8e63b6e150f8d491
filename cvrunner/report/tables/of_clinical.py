"""Tables of the clinical measures: operating points, calibration, subgroups, sites and the learning curve."""

import pandas as pd

from cvrunner.report.names import METRIC_NAMES, metric_name
from cvrunner.report.results import MOST_FEATURED, Results
from cvrunner.report.tables.text_table import Cell, Table, estimate, estimates
from cvrunner.report.wording import capitalised, percent, rows_of

CALLS = {
    "threshold": "Threshold",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
    "lr_positive": "Likelihood ratio of a positive call",
    "lr_negative": "Likelihood ratio of a negative call",
}
MOST_SITES = 50
TOO_SMALL = "too few groups of a class to judge"
OVER_SITES = {"mean": "Mean of the sites", "spread": "Standard deviation, and range", "pooled": "All pooled"}


def operating_points(results: Results) -> Table | None:
    """Several classes have theirs in the table of classes, and in the file."""
    if not results.target.is_binary:
        return None
    rows, models = results.clinical.operating_points, results.leading[:MOST_FEATURED]
    table = Table(
        "Calls at the threshold",
        f"With 95 % intervals. The positive predictive value is the share of {results.noun}s called "
        f"{results.classes[1]} who are, and the negative one the share of the others who are not. A likelihood ratio "
        "is the factor by which such a call changes the odds.",
        ["Measure", *map(results.names.model, models)],
    )
    measures = dict(CALLS)
    if results.prevalence:
        where = f"at a prevalence of {100 * results.prevalence:g} %"
        measures |= {f"{metric}_at_prevalence": f"{CALLS[metric]}, {where}" for metric in ("ppv", "npv")}
    columns = [estimates(rows_of(rows, series), list(measures), digits=2) for series in models]
    for row in zip(measures.values(), *columns, strict=True):
        table.add(*row)
    return table


def calibration_lines(results: Results) -> Table:
    metrics = ["calibration_slope", "calibration_intercept"]
    table = Table(
        "Calibration slope and intercept",
        "With 95 % intervals. A slope of 1 and an intercept of 0 are ideal. A slope below 1 means that the "
        "probabilities are too extreme, and an intercept above 0 that they are too low.",
        ["Model" if results.target.is_binary else "Class", "Slope", "Intercept"],
    )
    for series in results.leading:
        model = results.names.model(series)
        for name, own in rows_of(results.clinical.calibration_lines, series).groupby("class", sort=False):
            first, section = (model, "") if results.target.is_binary else (results.names.of(name), model)
            table.add(first, *estimates(own, metrics, digits=2), section=section)
    return table


def subgroups(results: Results) -> Table | None:
    if (rows := results.clinical.subgroups).empty:
        return None
    rows = rows_of(rows, results.reference)
    table, metrics = _of_parts(results, rows, "Subgroup")
    table.caption += " Subgroups were not tested against one another, and some will differ by chance."
    for (column, name), own in rows.groupby(["column", "subgroup"], sort=False):
        table.add(*_part(results, name, own), *estimates(own, metrics), section=capitalised(results.names.of(column)))
    return table


def sites(results: Results) -> Table | None:
    if (rows := results.clinical.sites).empty:
        return None
    rows = rows_of(rows, results.reference)
    table, metrics = _of_parts(results, rows, "Site")
    table.caption += " The mean gives each site the same weight, and its interval is over sites."
    for scope, name in OVER_SITES.items():
        table.add(name, "", "", *estimates(rows[rows["scope"] == scope], metrics), section="Over sites")
    each = list(rows[rows["scope"] == "site"].groupby("site", sort=False))
    if len(each) > MOST_SITES:
        table.caption += f" These are the first {MOST_SITES} of {len(each):,} sites; sites.csv has them all."
    for name, own in each[:MOST_SITES]:
        table.add(*_part(results, name, own), *estimates(own, metrics), section="Each site")
    return table


def learning_curve(results: Results) -> Table | None:
    if (rows := results.clinical.learning_curve).empty:
        return None
    metrics = list(dict.fromkeys(["auroc", results.proper_score, results.primary_metric]))
    table = Table(
        f"Would more {results.noun}s help?",
        f"Models trained on a share of each fold's training groups, and scored on the same held-out {results.noun}s, "
        "with 95 % intervals. Where the last step still gains, more would probably help.",
        ["Share", "Training groups", *(METRIC_NAMES[metric] for metric in metrics)],
    )
    table.columns.append(f"{capitalised(metric_name(results.primary_metric))}, less that at the largest share")
    for series in results.leading:
        for share, own in rows_of(rows, series).groupby("share"):
            gap = own.loc[own["metric"] == results.primary_metric, ["difference", "difference_low", "difference_high"]]
            last = estimate(*gap.iloc[0]) if len(gap) and share < rows["share"].max() else ""
            cells = percent(share), f"{own['training_groups'].iloc[0]:,.0f}", *estimates(own, metrics), last
            table.add(*cells, section=results.names.model(series))
    return table


def _of_parts(results: Results, rows: pd.DataFrame, part: str) -> tuple[Table, list[str]]:
    metrics = sorted(rows["metric"].unique(), key=lambda metric: metric != "auroc")
    table = Table(
        f"{results.names.model(results.reference)}, {part.lower()} by {part.lower()}",
        f"With 95 % intervals. By class: {' / '.join(results.classes)}.",
        [part, f"{results.noun.capitalize()}s", "By class", *(METRIC_NAMES[metric] for metric in metrics)],
    )
    return table, metrics


def _part(results: Results, name: str, rows: pd.DataFrame) -> list[object]:
    row = rows.iloc[0]
    classes = " / ".join(f"{row[f'label_{each}']:,.0f}" for each in results.target.classes)
    return [
        Cell(results.names.of(name), note=TOO_SMALL if row["too_small"] else ""),
        f"{row['patients']:,.0f}",
        classes,
    ]
