"""Rules that average a patient's images, and fit nothing."""

from cvrunner.aggregation.rules.interface import Rule, Traits

MEAN = Rule("mean", Traits("mean of the calibrated image probabilities"), lambda e, _: e.bags.mean(e.p))

VOTE = Rule(
    "vote",
    Traits("smoothed share of the images' votes"),
    lambda e, _: (
        (e.bags.sum(e.outcome.targets(e.outcome.decisions(e.p))) + 1 / len(e.outcome.classes)) / (e.bags.sizes + 1)
    ),
)

CONFIDENCE = Rule(
    "confidence", Traits("mean weighted by each image's confidence"), lambda e, _: e.bags.mean(e.p, e.confidence)
)

ENTROPY = Rule(
    "entropy", Traits("mean weighted by one minus each image's entropy"), lambda e, _: e.bags.mean(e.p, e.certainty)
)

UNCALIBRATED = Rule(
    "mean_uncalibrated",
    Traits("mean without the temperature", follows_temperature=True),
    lambda e, _: e.bags.mean(e.outcome.probabilities((e.logit - e.intercept) * e.temperature)),
)

OF_LOGITS = Rule(
    "mean_logit",
    Traits("the probability of the mean calibrated logit", follows_temperature=True),
    lambda e, _: e.outcome.probabilities(e.bags.mean(e.logit)),
)

OF_PAIR = Rule(
    "pair_mean", Traits("mean of both backbones' means", uses="pair"), lambda e, _: e.bags.mean(e.p + e.secondary_p) / 2
)
