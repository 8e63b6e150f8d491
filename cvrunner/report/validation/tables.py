"""Makes the tables that only an external validation has."""

import pandas as pd

from cvrunner.evaluation.clinical.updating import DIFFERENCE, LOCKED
from cvrunner.evaluation.shift import LEAST_SHIFT, SHARE_SHIFTED
from cvrunner.report.development import described
from cvrunner.report.operating_points import point_in_words, rows_of
from cvrunner.report.patient_ids import without_ids
from cvrunner.report.results import MAX_FEATURED
from cvrunner.report.summary import headline_metrics
from cvrunner.report.tables.further_points import MEASURES
from cvrunner.report.tables.table import Cell, Table, estimate, estimates
from cvrunner.report.validation.concerns import is_share, quantity
from cvrunner.report.validation.results import UPDATING_FOLDS, CohortResults, Validation
from cvrunner.report.validation.summary import development_metrics
from cvrunner.report.wording import capitalised, number, percent

SOURCES = {"columns": "Patients", "inputs": "Inputs", "predictions": "The model's output"}


def side_by_side(validation: Validation) -> Table:
    first, development = validation.first, validation.development
    table = Table(
        f"{first.names.model(first.primary_model)}, in development and in each cohort",
        "Estimates with 95 % intervals. A score of errors "
        "depends on the mix of outcomes, so read it beside its no skill.",
        ["", f"Development: {development.design}", *(each.cohort.name for each in validation.cohorts)],
    )
    labels = [each.predictions.labels for each in validation.cohorts]
    table.add(
        f"{first.noun.capitalize()}s with a label", *(f"{n:,}" for n in (development.scored_units, *map(len, labels)))
    )
    counts = [development.scored_classes, *map(first.target.class_counts, labels)]
    for name, *of_class in zip(first.classes, *counts, strict=True):
        table.add(f"{first.target.class_noun.capitalize()}: {name}", *(f"{count:,}" for count in of_class))
    for earlier, *later in zip(
        development_metrics(validation), *map(headline_metrics, validation.cohorts), strict=False
    ):
        note = earlier.name if earlier.name != later[0].name else ""
        cells = [Cell(each.printed(each.estimate), each.interval) for each in later]
        table.add(later[0].title, Cell(earlier.printed(earlier.estimate), earlier.interval, note), *cells)
        if later[0].metric.name == first.proper_score:
            table.add(f"{later[0].title} of no skill", *(each.printed(each.no_skill) for each in (earlier, *later)))
    return table


def characteristics(validation: Validation) -> Table:
    first, columns = validation.first, [validation.development.characteristics]
    columns += [
        described(each.labelled.images, each.described_columns, each.target, each.nouns.stored_row)
        for each in validation.cohorts
    ]
    table = Table(
        "The cohorts",
        f"A percentage is of the column's {first.noun}s with a label. A cell is empty where a cohort lacks that "
        "column or value, and for the development cohort also where fewer than 5 patients had the value.",
        ["Characteristic", "Development", *(each.cohort.name for each in validation.cohorts)],
    )
    cells = [{(name, level.casefold()): (level, cell) for name, level, cell in column} for column in columns]
    keys = list(dict.fromkeys(key for column in cells for key in column))
    names = list(dict.fromkeys(name for name, _ in keys))
    for key in sorted(keys, key=lambda key: names.index(key[0])):
        name, level = first.characteristic_name(key[0]), next(column[key][0] for column in cells if key in column)
        title = f"{name}, {first.names.of(level)}" if level else name
        table.add(title, *(column.get(key, ("", ""))[1] for column in cells))
    return table


def shift(results: CohortResults) -> Table:
    table = Table(
        "Where the cohort differs from the development cohort",
        "Means over all scored patients, with their standard deviations. The standardised difference is that of the "
        f"means over their pooled standard deviation. A shift is one of {LEAST_SHIFT:g} or more that chance cannot "
        f"explain, in at least {percent(SHARE_SHIFTED)} of the features where there are many. Their row has its "
        "median size.",
        ["", "Development", results.cohort.name, "Standardised difference", "Shifted"],
    )
    rows = results.clinical.shift
    for source, section in SOURCES.items():
        for _, row in rows[rows["source"] == source].iterrows():
            cells = [_mean(row, prefix) for prefix in ("development_", "")]
            verdict = "yes" if row["shifted"] else "no"
            verdict += f" ({row['features_shifted']:,} of {row['features']:,})" if row["features"] > 1 else ""
            difference = number(row["standardised_difference"], 2)
            table.add(capitalised(quantity(results, row)), *cells, difference, verdict, section=section)
    return table


def _mean(row: pd.Series, prefix: str) -> str:
    mean, sd = row[f"{prefix}mean"], row[f"{prefix}sd"]
    return "" if row["features"] > 1 else percent(mean) if is_share(row) else f"{number(mean, 2)} ({number(sd, 2)})"


def updating(results: CohortResults) -> Table:
    rows, metric, target = results.clinical.updating, results.target.metric(results.proper_score), results.target
    intercepts = [name for name in rows if name == "intercept"]  # those of several classes are in the CSV file
    table = Table(
        "Updating the model for this cohort",
        "This is apart from the validation, which is of the locked model. Each update adjusts the "
        f"{target.words.logit}, and was fitted and scored in {UPDATING_FOLDS}-fold cross-validation within the cohort, "
        "with 95 % intervals. A difference below 0 favours the update. The coefficients are those of all its "
        f"{results.noun}s. An updated model needs a validation of its own.",
        ["Update", *(["Intercept"] if intercepts else []), "Slope", metric.title, "Difference from the locked model"],
    )
    for _, row in rows.iterrows():
        is_locked = row["update"] == LOCKED
        difference = "" if is_locked else estimate(*row[list(DIFFERENCE.values())[:3]])
        coefficients = (number(row[name], 2) for name in (*intercepts, "slope"))
        name = "None: the locked model" if is_locked else capitalised(row["update"])
        table.add(name, *coefficients, estimate(row["estimate"], row["low"], row["high"]), difference)
    return table


def further_points(results: CohortResults) -> Table:
    table = Table(
        "Further operating points",
        "With 95 % intervals. Each threshold was locked in development. PPV and NPV are the predictive values.",
        ["Model", *MEASURES.values()],
    )
    for point in (each.point for each in results.model.further_points):
        for model in results.main_models[:MAX_FEATURED]:
            cells = estimates(rows_of(results, point, model), list(MEASURES), digits=2)
            table.add(results.names.model(model), *cells, section=capitalised(point_in_words(results, point)))
    return table


def audit(results: CohortResults) -> Table:
    caption = "Checks for copies among the cohort's patients, and for ways to score well without real skill."
    table = Table("Audit", caption, ["Check", "Result"], 2)
    for each in results.cohort.findings:
        table.add(each.check, without_ids(each.text) if each.found and not results.patient_ids else each.text)
    return table
