"""Tables of what was fitted."""

import numpy as np

from cvrunner.report.arm_text import arm_in_words, input_cells, parameter_count
from cvrunner.report.methods.about_arms import method_in_words
from cvrunner.report.results import Results
from cvrunner.report.tables.of_cohort import fold_name
from cvrunner.report.tables.text_table import Table, estimate, estimates
from cvrunner.report.wording import number, rows_of


def arms(results: Results) -> Table:
    record = results.of_run.stored.record
    table = Table(
        "Arms",
        "An arm is one way to predict. Pixels run from 0 to 1, and are normalised by the mean and standard deviation "
        "(SD) shown. The methods text has each arm's other settings.",
        ["Arm", "Model", "Input", "Normalisation"],
        text_columns=4,
    )
    for name in record.arms:
        table.add(results.names.arm(name), arm_in_words(results, name), *input_cells(results, name))
    return table


def backbones(results: Results) -> Table | None:
    run, noun = results.of_run, results.noun.capitalize()
    if not run.has_images:
        return None
    table = Table(
        "Networks and their calibration",
        f"Held-out results; {results.noun}s are scored by the plain mean. The temperature divides a network's logits, "
        "so one above 1 makes it less sure. It is the median and range over folds.",
        ["Arm", "Parameters", "Folds as primary", "Temperature", f"{run.row_noun.capitalize()} AUROC"],
    )
    table.columns += [f"{noun} AUROC", f"{noun} Brier"]
    overall = run.image_metrics.drop_duplicates("backbone").set_index("backbone")
    for name, folds in run.calibration.groupby("backbone", sort=False):
        t = folds["temperature"]
        table.add(
            results.names.arm(name),
            parameter_count(results, name),
            f"{(folds['rank'] == 'primary').sum()} of {len(folds)}",
            estimate(t.median(), t.min() if len(t) > 1 else np.nan, t.max(), digits=2),
            number(overall.loc[name, "auroc"]),
            *estimates(rows_of(results.metrics, (name, "mean")), ["auroc", "brier"]),
        )
    return table


def methods(results: Results) -> Table | None:
    run = results.of_run
    if not run.has_images:
        return None
    table = Table("Methods", f"How a {results.noun}'s {run.row_noun}s become one prediction.", ["Method", "Score"], 2)
    for name in results.held_out["method"].unique():
        table.add(results.names.method(name), method_in_words(results, name))
    return table


def winners(results: Results) -> Table | None:
    stored, states = results.of_run.stored, ("finished", "stopped", "failed")
    if stored.trials.empty:
        return None
    table = Table(
        "Each fold's winner",
        "The settings that the fold's members trained with, and how many of its trials finished, were stopped early "
        "or failed. The NLL chose the winner, so it is optimistic.",
        ["Fold", "Trial", *stored.search_space, "Validation NLL", *(state.capitalize() for state in states)],
    )
    for (arm, repeat, fold), own in stored.trials.groupby(["backbone", "repeat", "fold"]):
        winner, searched = own[own["winner"]].iloc[0], stored.search_space_of(arm)
        settings = (f"{winner[name]:.3g}" if name in searched else "" for name in stored.search_space)
        counts = ((own["state"] == state).sum() for state in states)
        cells = winner["trial"], *settings, number(winner["nll"]), *counts
        table.add(fold_name(results, repeat, fold), *cells, section=results.names.arm(arm))
    return table
