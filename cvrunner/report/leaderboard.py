"""Puts a leaderboard into words, for a benchmark or for a run of several arms."""

import pandas as pd

from cvrunner.core.phrases import truncated_list
from cvrunner.report.wording import DisplayNames, listed, with_interval
from cvrunner.targets.interface import Target

SKILL = "Skill is 0 for a model that ignores the patient, and 1 for a perfect one."
METRIC_COLUMNS = {"score": "metric", "discrimination": "discrimination_metric"}


def ranking_in_words(rows: pd.DataFrame, names: DisplayNames) -> str:
    """Returns the sentence that says who won, if any arm did."""
    best, tied = names.of(rows["backbone"].iloc[0]), rows["backbone"][1:][rows["tied_with_best"]].map(names.of)
    if len(rows) == 1:
        return "There is one arm, so nothing was ranked."
    if tied.empty:
        return f"{best} is the best of {len(rows)} arms: each of the others is shown to be worse than another."
    others = truncated_list(tied) if len(tied) == 1 else f"any of {truncated_list(tied)}"
    return f"No arm is shown to be the best. {best} has the highest mean skill, but the best could also be {others}."


def correction_in_words(rows: pd.DataFrame, target: Target, names: DisplayNames) -> str:
    """Returns the sentence that corrects the best arm's scores for its having been chosen."""
    best, is_mean = rows.iloc[0], rows["targets"].iloc[0] > 1
    phrases = {column: target.metric(name).phrase for column, name in shared_metrics(rows).items()}
    scores = (
        f"{'mean ' * int(is_mean)}{phrase} is {with_interval(*corrected(rows, column))}"
        for column, phrase in (({"skill": "skill"} if is_mean else {}) | phrases).items()
    )
    heading = f"{names.of(best['backbone'])} scored best of {len(rows)} arms. Corrected for having been chosen"
    return f"{heading}, {listed(f'its {each}' for each in scores)}."


def shared_metrics(rows: pd.DataFrame) -> dict[str, str]:
    """Returns the name of each metric that all targets have, once, by the column of its scores."""
    columns = {rows[name].iloc[0]: column for column, name in reversed(METRIC_COLUMNS.items()) if name in rows}
    return {column: name for name, column in reversed(columns.items())}


def corrected(rows: pd.DataFrame, column: str) -> tuple[float, float, float]:
    """Returns the best arm's corrected score, and its interval."""
    estimate, low, high = (rows[f"corrected_{column}{end}"].iloc[0] for end in ("", "_low", "_high"))
    return estimate, low, high
