"""The methods text on the measures, their intervals and the tests."""

from cvrunner.core.phrases import counted
from cvrunner.evaluation.descriptions import ADJUSTMENTS, QUESTIONS, TESTS, intervals_text
from cvrunner.report.names import metric_name
from cvrunner.report.results import Results
from cvrunner.report.wording import listed


def measures(results: Results) -> list[str]:
    noun, sentences = results.noun, [_decision(results)]
    if results.target.kind == "ordinal":
        sentences.append("The ranked probability score is the mean of the Brier scores at the cuts between classes.")
    if len(results.predictions.folds) > 1:
        sentences.append("Metrics were computed within each repeat and then averaged.")
    sentences += [
        intervals_text(results.target),
        "Calibration was shown by a curve, by the slope and intercept of a logistic recalibration, and by the expected "
        f"calibration error in {results.bins} equal-width bins. Clinical utility was shown as net benefit.",
        f"No skill means giving every {noun} the classes' shares.",
    ]
    if results.target.is_binary:
        sentences.append("Likelihood ratios have Simel's log interval.")
    if results.prevalence and results.target.is_binary:
        sentences.append(f"Predictive values are also given at a prevalence of {100 * results.prevalence:g} %.")
    if len(subgroups := results.clinical.subgroups):
        columns = listed(map(results.names.of, subgroups["column"].unique()))
        sentences.append(f"Results are also given by {columns}, without tests between subgroups.")
    if len(results.clinical.sites):
        sentences.append("Each site's results were averaged with equal weights, with a t interval over sites.")
    return sentences


def comparisons(results: Results) -> list[str]:
    if (rows := results.judged).empty:
        return []
    sentences = [f"The primary metric was the {metric_name(results.primary_metric)}."]
    tested = rows[rows["test"] != ""].groupby(["test", "question"], sort=False).size()
    for (test, question), count in tested.items():
        sentences.append(TESTS[test])
        which = "This asks" if len(tested) == 1 else f"That test served {counted(count, 'comparison')}, and asks"
        sentences.append(f"{which} {QUESTIONS[question]}.")
    family = f"No comparison was declared beforehand, so all ({len(rows):,}) were exploratory."
    if results.declared:
        when = "before training" if results.of_run.stored.record.declared_before_training else "after results existed"
        names = "; ".join(map(results.names.pair, results.declared))
        family = f"The comparisons declared {when} ({names}) formed one family, and any exploratory ones another."
    sentences.append(family)
    sentences += filter(None, map(ADJUSTMENTS.get, rows["adjustment"].unique()))
    sentences.append("One was called better or worse than another where the two-sided 95 % interval left out 0.")
    if results.margin:
        sentences.append(
            f"With a margin of {results.margin:g}, it was otherwise called equivalent where the interval lay within "
            "the margin on both sides, and non-inferior where it did on the unfavourable side."
        )
    return sentences


def _decision(results: Results) -> str:
    noun = results.noun
    if not results.target.is_binary:
        return f"A {noun} was given its likeliest class."
    called = f"A {noun} was called {results.classes[1]} at a probability of"
    point = results.run.stored.record.config.operating_point if results.run else None
    if not point:
        return f"{called} 0.5 or more."
    kind, value = point.criterion
    others = "Accuracy and F1 use a threshold of 0.5."
    if kind == "threshold":
        return f"{called} {value:g} or more, which the config fixed. {others}"
    aim = "maximise Youden's index" if kind == "youden" else f"reach a {kind} of {value:g}"
    where = "the validation" if results.of_run.validation else "each fold's out-of-fold"
    return (
        f"For sensitivity, specificity and predictive values, the threshold was chosen to {aim} on {where} "
        f"predictions, and then applied to the held-out {noun}s. {others}"
    )
