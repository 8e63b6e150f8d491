"""Finds the concerns about reading probabilities as risks, and advises the calibration that the study has not tried."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd
from scipy.special import logit, ndtri

from cvrunner.aggregation.rules import calibrated_method
from cvrunner.core.model_ids import SELECTED
from cvrunner.core.phrases import truncated_list
from cvrunner.core.units import unit_columns
from cvrunner.evaluation.clinical.calibration_lines import calibration_lines_table
from cvrunner.evaluation.clinical.subgroups import MIN_GROUPS_PER_CLASS
from cvrunner.evaluation.inference import Z, mean_by_group
from cvrunner.report.concerns.concern import Concern
from cvrunner.report.concerns.fits import by_arm
from cvrunner.report.wording import number, with_interval
from cvrunner.targets.calibration import TEMPERATURE_BOUNDS
from cvrunner.targets.class_metrics import NLL_CLIP, Brier
from cvrunner.targets.metrics import USABLE_SLOPES, class_in_words

if TYPE_CHECKING:
    from cvrunner.report.results import Results

# The classes' slopes and intercepts share this chance of a false alarm.
FALSE_ALARMS = 0.005
# An error of this size in a logit changes the odds by more than a quarter.
LOGIT_ERROR = 0.25
# Calibration harms if it raises the Brier score by this share of it, and by enough to show in print.
HARMFUL_SHARE, VISIBLE_HARM = 0.05, 0.001


def probabilities_without_skill(results: "Results") -> Iterator[Concern]:
    metric = results.proper_score
    score = results.metric_row(results.primary_model, metric)["estimate"]
    no_skill = results.clinical.no_skill_score(metric)
    if score >= no_skill > 0:
        # No calibration helps a model that cannot rank.
        remedy = _remedy(results) if _can_rank(results) else ""
        words = results.target.words
        yield Concern(
            f"The {words.predictions} of {results.names.model(results.primary_model)} are no better than giving every "
            f"{results.noun} the same ones: the {results.target.metric(metric).phrase} is {number(score)}, and "
            f"{number(no_skill)} with no skill.",
            f"{words.distrust} {remedy}".strip(),
        )


def _can_rank(results: "Results") -> bool:
    name = results.discrimination
    return bool(results.metric_row(results.primary_model, name)["low"] > results.clinical.no_skill_score(name))


def calibration_metrics_off(results: "Results") -> Iterator[Concern]:
    """A measure of calibration must be off by more than chance allows, and by enough to matter."""
    faults = []
    for metric in results.target.metrics:
        # A model without skill has hardly any spread, which is all that a slope describes.
        if (limits := metric.acceptable(results.predictions.labels)) and (
            metric.name != "calibration_slope" or _can_rank(results)
        ):
            (ideal, least, most), row = limits, results.metric_row(results.primary_model, metric.name)
            if (row["estimate"] < least and row["high"] < ideal) or (row["estimate"] > most and row["low"] > ideal):
                faults.append(f"the {metric.phrase} is {_printed(row)}, where {ideal:g} is ideal")
    if faults:
        words = results.target.words
        yield Concern(
            f"The {words.predictions} of {results.names.model(results.primary_model)} are miscalibrated: "
            f"{'; '.join(faults)}.",
            f"{words.distrust} {_remedy(results)}",
        )


def miscalibration(results: "Results") -> Iterator[Concern]:
    """An intercept or a slope must be off by more than chance allows, and by enough to matter."""
    data, model = results.predictions, results.primary_model
    dichotomies, faults = data.target.one_vs_rest, []
    lines = calibration_lines_table(replace(data, probabilities={model: data.probabilities[model]}))
    widening = ndtri(1 - FALSE_ALARMS / len(lines) / 2) / Z
    for dichotomy in dichotomies:
        truth = dichotomy.contains(data.labels)
        if min(data.groups_among(truth), data.groups_among(~truth)) < MIN_GROUPS_PER_CLASS:
            continue
        own = lines[lines["class"] == dichotomy.name].set_index("metric")
        intercept, slope = own.loc["calibration_intercept"], own.loc["calibration_slope"]
        name = class_in_words(results.names.of(dichotomy.name))
        if abs(intercept["estimate"]) > LOGIT_ERROR and _is_off(intercept, 0, widening):
            direction = "high" if intercept["estimate"] < 0 else "low"
            faults.append(f"too {direction} for {name}, with an intercept of {_printed(intercept)}")
        # A wrong slope moves nothing where every patient has nearly the same probability.
        spread = logit(data.probability_of(dichotomy, model).clip(NLL_CLIP, 1 - NLL_CLIP)).std()
        is_large = not USABLE_SLOPES[0] <= slope["estimate"] <= USABLE_SLOPES[1]
        if is_large and abs(slope["estimate"] - 1) * spread > LOGIT_ERROR and _is_off(slope, 1, widening):
            direction = "too extreme" if slope["estimate"] < 1 else "underconfident"
            faults.append(f"{direction} for {name}, with a slope of {_printed(slope)}")
    if faults:
        yield Concern(
            f"The probabilities of {results.names.model(model)} are miscalibrated: {truncated_list(faults, 4, '; ')}. "
            "The ideal intercept is 0, and the ideal slope 1.",
            f"Do not read them as risks. {_remedy(results)}",
        )


def _is_off(line: pd.Series, ideal: float, widening: float) -> bool:
    """Returns whether the ideal lies outside the 95 % interval, once that is widened by this factor."""
    return bool(abs(line["estimate"] - ideal) > widening * (line["high"] - line["estimate"]))


def _printed(line: pd.Series) -> str:
    return with_interval(line["estimate"], line["low"], line["high"], 2)


def _remedy(results: "Results") -> str:
    """Returns the settings that would calibrate the primary model, or what is left to do if the study has them."""
    if results.run:
        (arm, method), record = results.primary_model, results.record
        calibrated = calibrated_method()
        # An arm of columns alone has no other method.
        if arm in (*record.trained_arms, *SELECTED) and method != calibrated:
            is_affine = record.config.calibration == "affine" or not results.target.predicts_classes
            wanted = [] if is_affine else ["`calibration: affine`"]
            settings = " and ".join([*wanted, f"`primary_method: {calibrated}`"])
            return f"Repeat the command with {settings}, to calibrate what is scored; it trains no network again."
        if record.site_column:
            return "They were calibrated at other sites, so each new site must recalibrate them on its own patients."
    return "Recalibrate them first, on other patients like those on whom the model would be used."


def harmful_calibration(results: "Results") -> Iterator[Concern]:
    target, harmed = results.target, []
    calibrated = calibrated_method()
    if calibrated_method(results.primary_model[1:]):  # which undoes any such harm
        return
    brier, stages = Brier(target), [*target.column_names("before"), *target.column_names("after")]
    for arm, images in by_arm(results.run_results.held_out_images):
        means = images.groupby(["repeat", *unit_columns(images), "label"], as_index=False)[stages].mean()
        before, after = (
            brier.terms(means["label"].to_numpy(), target.values(means, stage)) for stage in ("before", "after")
        )
        harm = mean_by_group(after - before, pd.factorize(means["patient"])[0])
        if harm.low > 0 and harm.estimate >= max(HARMFUL_SHARE * before.mean(), VISIBLE_HARM):
            whose = " before its columns were added" if results.record.arms[arm].columns else ""
            harmed.append(f"from {number(before.mean())} to {number(after.mean())} for {results.names.of(arm)}{whose}")
    if harmed:
        advice = "Try `calibration: affine`, which can also shift the probabilities towards the classes' shares."
        if results.record.config.calibration == "affine":
            advice = f"Try `primary_method: {calibrated}`, which calibrates what is scored, or report both scores."
        yield Concern(
            f"Calibration made the Brier score worse: {truncated_list(harmed, 4, '; ')}. That is the step which "
            "rescales a model's probabilities.",
            advice,
        )


def bounded_temperatures(results: "Results") -> Iterator[Concern]:
    perfect = "separate the classes" if results.target.predicts_classes else "order the outcomes"
    causes, words = (f"{perfect} perfectly, or are tiny", "carry almost no signal, or are huge"), results.target.words
    for arm, folds in by_arm(results.run_results.calibration):
        for bound, cause in zip(TEMPERATURE_BOUNDS, causes, strict=True):
            if count := int((folds["temperature"] == bound).sum()):
                yield Concern(
                    f"{results.names.of(arm)}: the temperature, which rescales its {words.predictions}, stopped at its "
                    f"bound of {bound:g} in {count} of {len(folds)} folds; the scores that it was fitted on {cause}.",
                    f"Look at their calibration before you rely on its {words.predictions}.",
                )
