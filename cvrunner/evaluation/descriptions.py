"""Sentences for a paper's methods: on the intervals, and on each value that comparisons.csv can hold."""

from cvrunner.evaluation.metrics import BOOTSTRAP_DRAWS

TESTS = {
    "group jackknife": (
        "Standard errors came from a jackknife: each of up to 30 blocks of groups was left out in turn, and the "
        "classifiers, their calibration and the aggregation rules were fitted again on the same folds."
    ),
    "fold jackknife": (
        "Standard errors came from a jackknife over the outer folds, which scored each difference on the out-of-fold "
        "predictions of the models that never saw that fold. Since noise between fits inflates it, its interval was "
        "capped at the wider of a paired test's over groups and Nadeau and Bengio's over folds, both doubled except "
        "between rules over one model."
    ),
    "doubled": (
        "We took the more cautious of a paired test over groups and Nadeau and Bengio's corrected test over folds, and "
        "doubled its standard error to allow for the variability of training, which is a heuristic."
    ),
    "paired t": (
        "We used a paired t-test clustered by group or, where there were folds and it was more cautious, Nadeau and "
        "Bengio's corrected test over folds."
    ),
    "DeLong": "AUROCs were compared with DeLong's test, in Obuchowski's clustered form where groups were "
    "larger than one.",
}
QUESTIONS = {
    "procedure": "how the methods differ when each is trained anew on a cohort of this size",
    "fitted models": "how these fitted models differ on new patients, and not how they would differ if trained anew",
}
INTERVALS = (
    "The 95 % intervals count groups: Wilson's for proportions, a score interval for AUROC, t intervals for losses, "
    f"and percentiles of {BOOTSTRAP_DRAWS:,} resamples of groups within class for the other metrics."
)
