"""Makes the clinical tables: operating points, calibration, subgroups, sites and the learning curve."""

import pandas as pd

from cvrunner.evaluation.predictions import model_rows
from cvrunner.report.results import MAX_FEATURED, Results
from cvrunner.report.tables.table import Cell, Table, estimate, estimates
from cvrunner.report.wording import capitalised, p_equals, percent

OPERATING_POINT = {
    "threshold": "Threshold",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
    "lr_positive": "Likelihood ratio of a positive result",
    "lr_negative": "Likelihood ratio of a negative result",
}
MAX_SITES = 50
CALIBRATION = ["calibration_slope", "calibration_intercept"]
DIFFERENCE = ["difference", "difference_low", "difference_high"]
OVER_SITES = {"mean": "Mean of the sites", "spread": "Standard deviation, and range", "pooled": "All pooled"}


def operating_points(results: Results) -> Table:
    rows, models = results.clinical.operating_points, results.main_models[:MAX_FEATURED]
    table = Table(
        "Decisions at the threshold",
        "With 95 % intervals. The positive predictive value is the proportion of positive results that were correct, "
        "and the negative predictive value that of negative results. A likelihood ratio is the factor by which such a "
        "result changes the odds.",
        ["Measure", *map(results.names.model, models)],
    )
    measures = dict(OPERATING_POINT)
    if results.prevalence:
        where = f"at a prevalence of {100 * results.prevalence:g} %"
        measures |= {f"{metric}_at_prevalence": f"{OPERATING_POINT[metric]}, {where}" for metric in ("ppv", "npv")}
    columns = [estimates(model_rows(rows, model), list(measures), digits=2) for model in models]
    for row in zip(measures.values(), *columns, strict=True):
        table.add(*row)
    return table


def calibration_by_model(results: Results) -> Table:
    table = _calibration_table("Model")
    for model in results.main_models:
        rows = model_rows(results.clinical.calibration_lines, model)
        table.add(results.names.model(model), *estimates(rows, CALIBRATION, digits=2))
    return table


def calibration_by_class(results: Results) -> Table:
    table = _calibration_table("Class")
    for model in results.main_models:
        for name, rows in model_rows(results.clinical.calibration_lines, model).groupby("class", sort=False):
            cells = estimates(rows, CALIBRATION, digits=2)
            table.add(results.names.of(name), *cells, section=results.names.model(model))
    return table


def _calibration_table(first_column: str) -> Table:
    return Table(
        "Calibration slope and intercept",
        "With 95 % intervals. A slope of 1 and an intercept of 0 are ideal. A slope below 1 means that the "
        "probabilities are too extreme, and an intercept above 0 that they are too low.",
        [first_column, "Slope", "Intercept"],
    )


def risk_groups(results: Results) -> Table | None:
    if (rows := results.clinical.risk_groups).empty:
        return None
    first = " in the first repeat" if len(results.predictions.folds) > 1 else ""
    table = Table(
        "Risk groups",
        f"The {results.scored_noun}s{first}, in three groups by their predicted risk. Events count all follow-up. The "
        "risks are at the horizon, and the observed one is a Kaplan-Meier estimate with its 95 % interval.",
        ["Risk group", f"{results.noun.capitalize()}s", "Events", "Predicted risk", "Observed risk"],
    )
    for model in results.main_models[:MAX_FEATURED]:
        for row in model_rows(rows, model).itertuples():
            trend = "" if pd.isna(row.p_trend) else f" (trend: {p_equals(row.p_trend)})"
            risks = estimate(row.predicted, digits=2), estimate(row.observed, row.low, row.high, digits=2)
            counts = f"{row.patients:,}", f"{row.events:,}"
            table.add(row.risk_group, *counts, *risks, section=results.names.model(model) + trend)
    return table


def subgroups(results: Results) -> Table | None:
    if results.clinical.subgroups.empty:
        return None
    rows = model_rows(results.clinical.subgroups, results.primary_model)
    table, metrics = _empty_table(results, rows, "Subgroup")
    table.caption += " Subgroups were not tested against one another, and some will differ by chance."
    for (column, name), scores in rows.groupby(["column", "subgroup"], sort=False):
        table.add(*_cells(results, name, scores, metrics), section=capitalised(results.names.of(column)))
    return table


def sites(results: Results) -> Table | None:
    if results.clinical.sites.empty:
        return None
    rows = model_rows(results.clinical.sites, results.primary_model)
    table, metrics = _empty_table(results, rows, "Site")
    table.caption += " The mean gives each site the same weight, and its interval is over sites."
    for scope, name in OVER_SITES.items():
        table.add(
            name,
            "",
            *[""] * bool(results.classes),
            *estimates(rows[rows["scope"] == scope], metrics),
            section="Over sites",
        )
    by_site = list(rows[rows["scope"] == "site"].groupby("site", sort=False))
    if len(by_site) > MAX_SITES:
        table.caption += f" These are the first {MAX_SITES} of {len(by_site):,} sites; sites.csv has them all."
    for name, scores in by_site[:MAX_SITES]:
        table.add(*_cells(results, name, scores, metrics), section="Each site")
    return table


def learning_curve(results: Results) -> Table | None:
    if (rows := results.clinical.learning_curve).empty:
        return None
    metrics = list(dict.fromkeys([results.target.discrimination_metric, results.proper_score, results.primary_metric]))
    table = Table(
        f"Would more {results.noun}s help?",
        f"Models trained on a share of the {results.grouped('training groups')}, and scored on the same "
        f"held-out {results.noun}s, "
        "with 95 % intervals. Where the last step still gains, more would probably help.",
        ["Share", results.grouped("Training groups"), *results.titles(metrics)],
    )
    table.columns.append(f"{capitalised(results.primary.phrase)}, less that at the largest share")
    for model in results.main_models:
        for share, scores in model_rows(rows, model).groupby("share"):
            gap = scores.loc[scores["metric"] == results.primary_metric, DIFFERENCE]
            last = estimate(*gap.iloc[0]) if len(gap) and share < rows["share"].max() else ""
            cells = percent(share), f"{scores['training_groups'].iloc[0]:,.0f}", *estimates(scores, metrics), last
            table.add(*cells, section=results.names.model(model))
    return table


def _empty_table(results: Results, rows: pd.DataFrame, part: str) -> tuple[Table, list[str]]:
    """Returns a table for subgroups or for sites, still without rows, and the metrics of its columns."""
    metrics = sorted(rows["metric"].unique(), key=lambda metric: metric != results.target.discrimination_metric)
    by_class = ["By class" if results.target.predicts_classes else "By status"] if results.classes else []
    table = Table(
        f"{results.names.model(results.primary_model)}, {part.lower()} by {part.lower()}",
        " ".join(["With 95 % intervals.", *(f"{each}: {' / '.join(results.classes)}." for each in by_class)]),
        [part, f"{results.noun.capitalize()}s", *by_class, *results.titles(metrics)],
    )
    return table, metrics


def _cells(results: Results, name: str, scores: pd.DataFrame, metrics: list[str]) -> list[object]:
    """Returns the row of one subgroup or site."""
    row = scores.iloc[0]
    too_small = results.target.words.too_small
    label = Cell(results.names.of(name), note=f"{too_small} to judge" if row["too_small"] else "")
    classes = " / ".join(f"{row[f'label_{each}']:,.0f}" for each in results.target.classes)
    return [label, f"{row['patients']:,.0f}", *filter(None, [classes]), *estimates(scores, metrics)]
