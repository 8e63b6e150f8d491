"""Writes the methods text on the metrics, their intervals and the tests."""

from cvrunner.core.phrases import counted
from cvrunner.evaluation.metrics import BOOTSTRAP_DRAWS
from cvrunner.report import operating_points
from cvrunner.report.results import Results
from cvrunner.report.wording import listed

TESTS = {
    "group jackknife": (
        "Standard errors came from a jackknife: each of up to 30 blocks of groups was left out in turn, and the "
        "regressions, their calibration and the aggregation rules were fitted again on the same folds."
    ),
    "combined t": (
        "The variance of a difference was taken as that over groups plus Nadeau and Bengio's corrected variance over "
        "folds, with Welch and Satterthwaite's degrees of freedom. The latter counted twice unless both models' scored "
        "predictions had themselves been calibrated. This allowance for the variability of training is a heuristic "
        "that rests on simulation."
    ),
    "paired t": "We used a paired t-test clustered by group.",
    "DeLong": "AUROCs were compared with DeLong's test, clustered by group as Obuchowski proposed.",
}
QUESTIONS = {
    "procedure": "how the methods differ when each is trained anew on a cohort of this size",
    "fitted models": "how these fitted models differ on new patients, and not how they would differ if trained anew",
}
INTERVALS = (
    "The 95 % confidence intervals took groups as independent: Wilson's for proportions, a score interval for AUROC, "
    f"t intervals for losses, and percentiles of {BOOTSTRAP_DRAWS:,} resamples of groups within class for the other "
    "metrics."
)
FAMILIES = {"primary": "the declared family", "exploratory": "the exploratory family", "all": "that family"}
ADJUSTMENTS = {
    "max-T": "the single-step max-T method, with Bonferroni's for any test whose correlation with the rest was unknown",
    "Bonferroni": "Bonferroni's method",
}


def measures(results: Results) -> list[str]:
    points = results.stored.declared_further_points if results.run else []
    return [_decision(results), *operating_points.methods(results, points), *scores(results)]


def scores(results: Results) -> list[str]:
    """Returns the sentences on the metrics, their intervals, and the results in parts of the cohort."""
    noun, sentences = results.noun, []
    if len(results.predictions.folds) > 1:
        sentences.append("Metrics were computed within each repeat and then averaged.")
    if results.discrimination == "auroc_per_fold":
        sentences.append(
            "The AUROC was computed within each fold and then averaged, because pooling folds biases it downwards, and "
            "its interval was widened for the overlap of the folds' training sets."
        )
    if results.target.predicts_classes:
        sentences += [
            *map(results.grouped, (INTERVALS, *results.target.metric_notes)),
            "Calibration was shown by a curve, by the slope of a logistic recalibration and its intercept at a slope "
            f"of 1, and by the expected calibration error in {results.bins} equal-width bins.",
            "Clinical utility was shown as net benefit.",
        ]
    else:
        sentences += map(results.grouped, results.target.metric_notes)
    sentences.append(f"No skill means giving every {noun} {results.target.words.no_skill}.")
    if results.prevalence and "prevalence" in results.target.analysis_keys:
        sentences.append(f"Predictive values are also given at a prevalence of {100 * results.prevalence:g} %.")
    if len(subgroups := results.clinical.subgroups):
        columns = listed(map(results.names.of, subgroups["column"].unique()))
        sentences.append(f"Results are also given by {columns}, without tests between subgroups.")
    if len(results.clinical.sites):
        sentences.append(
            "Each metric was averaged with equal weights over the sites at which it is defined, with a t interval over "
            "sites that was widened where the sites' own intervals implied a wider one."
        )
    return sentences


def comparisons(results: Results) -> list[str]:
    """Returns sentences on the tests, the families and the adjustments that comparisons.csv holds."""
    if (rows := results.verdict_rows).empty:
        return []
    family = f"No comparison was declared beforehand, so all ({len(rows):,}) formed one exploratory family."
    if results.declared:
        when = "before training" if results.record.declared_before_training else "after results existed"
        names = "; ".join(map(results.names.pair, results.declared))
        others = ", and the exploratory ones another" if (rows["family"] != "primary").any() else ""
        family = f"The comparisons declared {when} ({names}) formed one family{others}."
    sentences = [f"The primary metric was the {results.primary.phrase}.", *_tests(results), family]
    for name, adjustment in rows[["family", "adjustment"]].drop_duplicates().itertuples(index=False):
        if adjustment in ADJUSTMENTS:
            sentences.append(
                f"Within {FAMILIES[name]}, intervals and p-values were adjusted by {ADJUSTMENTS[adjustment]}."
            )
    sentences.append("One model was judged better or worse than another where the two-sided 95 % interval left out 0.")
    if results.margin:
        sentences.append(
            f"With a margin of {results.margin:g}, it was otherwise judged equivalent where the interval lay within "
            "the margin on both sides, and non-inferior where it did on the unfavourable side. Neither was concluded "
            "where the margin exceeded half of the reference's gain over no skill."
        )
    return sentences


def _tests(results: Results) -> list[str]:
    tested, sentences = results.shown_comparisons.query("test != ''"), []
    primary = tested[tested["metric"] == results.primary_metric]
    counts = primary.groupby(["test", "question"], sort=False).size()
    for (test, question), count in counts.items():
        which = "This asks" if len(counts) == 1 else f"That test served {counted(count, 'comparison')}, and asks"
        sentences += [_test(results, test), f"{which} {QUESTIONS[question]}."]
    for test, rows in tested[~tested["test"].isin(primary["test"])].groupby("test", sort=False):
        metrics = [results.target.metric(name).phrase for name in rows["metric"].unique()]
        sentences += [_test(results, test), f"That test served only {listed(metrics)}, on which no verdict rests."]
    return sentences


def _test(results: Results, name: str) -> str:
    if name == "DeLong" and not (results.has_groups or results.has_units):
        return "AUROCs were compared with DeLong's test."
    return results.grouped(TESTS[name])


def _decision(results: Results) -> str:
    noun, target = results.noun, results.target
    if not target.predicts_classes:
        return target.describe_decision(results.classes, noun)
    if not results.run and results.predictions.has_own_decisions:
        return "Each model was scored on the decisions or thresholds that came with its predictions."
    if not results.run or results.stored.thresholds.empty:
        return target.describe_decision(results.classes, noun)
    where = "the validation" if results.run_results.validation else "each fold's out-of-fold"
    applied = f"on {where} predictions, and then applied to the held-out {noun}s."
    if not (point := results.record.config.deciding_point):
        return (
            f"Each {noun}'s grade followed from cut-points on the expected grade, chosen to predict each grade "
            f"as often as it occurred {applied}"
        )
    kind, value = point.criterion
    if kind == "threshold":
        return f"Each {noun} was classified as {results.classes[1]} at a fixed probability of {value:g} or more."
    aim = "maximise Youden's index" if kind == "youden" else f"reach a {kind} of {value:g} or more"
    return f"The threshold was chosen to {aim} {applied}"
