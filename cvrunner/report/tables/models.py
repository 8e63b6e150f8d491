"""Makes the tables of what was fitted."""

import numpy as np

from cvrunner.evaluation.predictions import model_rows
from cvrunner.report.methods.models import method_in_words, methods_left_out
from cvrunner.report.results import Results
from cvrunner.report.summary import arm_in_words
from cvrunner.report.tables.cohort import fold_name
from cvrunner.report.tables.leaderboard import printed_leaderboard
from cvrunner.report.tables.table import Table, estimate, estimates
from cvrunner.report.wording import number


def arms(results: Results) -> Table:
    texts = {name: arm.text for name, arm in results.record.arms.items()}
    pixels = "Pixels run from 0 to 1, and are normalised by the mean and standard deviation (SD) shown. "
    table = Table(
        "Arms",
        f"An arm is one way to predict. {pixels if any(text and text.normalisation for text in texts.values()) else ''}"
        "The methods text has each arm's other settings.",
        ["Arm", "Model", "Input", "Normalisation"],
        text_columns=4,
    )
    for name, text in texts.items():
        cells = (text.size, text.normalisation) if text else ("columns", "")
        table.add(results.names.of(name), arm_in_words(results, name), *cells)
    return table


def leaderboard(results: Results) -> Table | None:
    return printed_leaderboard(results.leaderboard, results.target, results.names) if len(results.leaderboard) else None


def backbones(results: Results) -> Table | None:
    run, record, noun = results.run_results, results.record, results.noun.capitalize()
    if not run.has_trained_arms:
        return None
    of_images = results.target.metric(results.target.discrimination_metric)
    metrics = [results.discrimination, results.proper_score]
    table = Table(
        "Networks and their calibration",
        f"Held-out results; {results.noun}s are scored by {results.names.of(record.config.primary_method or 'mean')}. "
        f"The temperature divides a network's {results.target.words.logit}s, so one above 1 makes it less sure.",
        ["Arm", "Parameters", "Folds as primary", "Temperature", f"{results.row_noun.capitalize()} {of_images.title}"],
    )
    table.columns += [f"{noun} {title}" for title in results.titles(metrics)]
    if len(record.folds) > 1:
        table.caption += " It is the median and range over folds."
    if any(record.arms[name].columns for name in record.trained_arms):
        table.caption += (
            f" An arm's columns count in its {results.noun} results, and not in its {results.row_noun} "
            f"{of_images.title}."
        )
    if record.primary in record.arms and record.primary not in run.arms_ranked("primary"):
        table.caption += " Primary here means the first arm without columns, and not the study's primary model."
    overall = run.image_metrics.drop_duplicates("backbone").set_index("backbone")
    for name, folds in run.calibration.groupby("backbone", sort=False):
        temperature, backbone = folds["temperature"], record.backbones.get(name)
        lowest = temperature.min() if len(temperature) > 1 else np.nan
        table.add(
            results.names.of(name),
            f"{backbone.parameters / 1e6:.1f} M" if backbone and backbone.parameters else "",
            f"{(folds['rank'] == 'primary').sum()} of {len(folds)}",
            estimate(temperature.median(), lowest, temperature.max(), digits=2),
            number(overall.loc[name, of_images.name]),
            *estimates(model_rows(results.metrics, record.leading_model(name, results.models)), metrics),
        )
    return table


def methods(results: Results) -> Table | None:
    if not results.run_results.has_trained_arms:
        return None
    table = Table("Methods", f"How each {results.noun}'s prediction is made.", ["Method", "Score"], 2)
    if left_out := methods_left_out(results):
        table.caption += f" {left_out}"
    for name in dict.fromkeys(method for _, method in results.models):
        table.add(results.names.of(name), method_in_words(results, name))
    return table


def winners(results: Results) -> Table | None:
    stored, states = results.stored, ("finished", "stopped", "failed")
    if stored.trials.empty:
        return None
    table = Table(
        "Each fold's winner",
        "The settings that the fold's members trained with, and how many of its trials finished, were stopped early "
        "or failed. The NLL chose the winner, so it is optimistic.",
        ["Fold", "Trial", *stored.search_space, "Validation NLL", *(state.capitalize() for state in states)],
    )
    for (arm, repeat, fold), trials in stored.trials.groupby(["backbone", "repeat", "fold"]):
        winner, searched = trials[trials["winner"]].iloc[0], stored.search_space_of(arm)
        settings = (f"{winner[name]:.3g}" if name in searched else "" for name in stored.search_space)
        counts = ((trials["state"] == state).sum() for state in states)
        cells = winner["trial"], *settings, number(winner["nll"]), *counts
        table.add(fold_name(results, repeat, fold), *cells, section=results.names.of(arm))
    return table
