"""Concerns about how a run's training and calibration went."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from cvrunner.core.phrases import truncated_list
from cvrunner.core.units import unit_columns
from cvrunner.evaluation.aligned import per_patient
from cvrunner.report.arm_text import model_warnings, underfitting_advice
from cvrunner.report.concerns.concern import Concern
from cvrunner.report.wording import number
from cvrunner.targets.calibration import TEMPERATURE_BOUNDS

if TYPE_CHECKING:
    from cvrunner.report.results import Results

# Nine in ten of a collapsed network's probabilities lie this near to 0.5.
COLLAPSED_WITHIN = 0.1
# The least rise in a Brier score that shows in print
VISIBLE_HARM = 0.001


def harmful_calibration(results: "Results") -> Iterator[Concern]:
    run, target, harmed = results.of_run, results.target, []
    stages = [*target.column_names("before"), *target.column_names("after")]
    for arm, images in _by_arm(run.held_out_images):
        means = images.groupby(["repeat", *unit_columns(images), "label"], as_index=False)[stages].mean()
        before, after = (
            per_patient("brier", target.values(means, stage), means["label"].to_numpy(), target).mean()
            for stage in ("before", "after")
        )
        if after - before >= VISIBLE_HARM:
            whose = " before its columns were added" if run.stored.record.arms[arm].columns else ""
            harmed.append(f"from {number(before)} to {number(after)} for {results.names.arm(arm)}{whose}")
    if harmed:
        advice = "Try `calibration: affine`, which can also shift the probabilities towards the classes' shares."
        if run.stored.record.config.calibration == "affine":
            advice = f"There may be too few {results.noun}s to fit it. Report both scores."
        yield Concern(
            f"Calibration made the Brier score worse: {truncated_list(harmed, 4, '; ')}. That is the step which "
            f"rescales a "
            "model's probabilities.",
            advice,
        )


def network_warnings(results: "Results") -> Iterator[Concern]:
    for name in results.of_run.stored.record.trained_arms:
        yield from map(Concern, model_warnings(results, name))


def flat_members(results: "Results") -> Iterator[Concern]:
    run, by_advice = results.of_run, defaultdict(list)
    for name, own in _by_arm(run.members):
        if flat := own["no_better_than_constant"].sum():
            advice = underfitting_advice(results, name)
            by_advice[advice].append(f"{flat} of {len(own)} for {results.names.arm(name)}")
    for advice, counts in by_advice.items():
        yield Concern(
            f"Some fitted models did no better than a constant prediction on their validation {run.row_noun}s: "
            f"{truncated_list(counts, 6, '; ')}. `members.csv` lists them.",
            advice,
        )


def failed_trials(results: "Results") -> Iterator[Concern]:
    trials = results.of_run.stored.trials
    if not trials.empty and len(failed := trials[trials["state"] == "failed"]):
        names = (f"{t.backbone} repeat {t.repeat} fold {t.fold} trial {t.trial}" for t in failed.itertuples())
        yield Concern(
            f"{len(failed):,} of {len(trials):,} trials failed ({truncated_list(names, 3)}). "
            f"The first: {failed['error'].iloc[0].rstrip('.')}.",
            "Narrow the search's ranges.",
        )


def bounded_temperatures(results: "Results") -> Iterator[Concern]:
    causes = "separate the classes perfectly, or are tiny", "carry almost no signal, or are huge"
    for arm, folds in _by_arm(results.of_run.calibration):
        for bound, cause in zip(TEMPERATURE_BOUNDS, causes, strict=True):
            if count := int((folds["temperature"] == bound).sum()):
                yield Concern(
                    f"{results.names.arm(arm)}: the temperature, which rescales its probabilities, stopped at its "
                    f"bound of {bound:g} in {count} of {len(folds)} folds; the scores that it was fitted on {cause}.",
                    "Look at the calibration curve before you read its probabilities as risks.",
                )


def collapsed_attention(results: "Results") -> Iterator[Concern]:
    if not results.target.is_binary:
        return
    attention = results.held_out.query("method == 'attention'")["probability"]
    if len(attention) and (attention - 0.5).abs().quantile(0.9) < COLLAPSED_WITHIN:
        yield Concern(
            f"The method `attention` gives nearly every {results.noun} about 0.5 ({attention.min():.2f} to "
            f"{attention.max():.2f}): its stopping rule tends to keep an almost untrained network.",
            "Judge attention by `attention_anchored` instead.",
        )


def _by_arm(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return list(table.groupby("backbone", sort=False)) if len(table) else []
