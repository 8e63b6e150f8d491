"""Rules that average a patient's images, and fit nothing."""

from cvrunner.aggregation.rules.interface import Aggregator, Traits

MEAN = Aggregator("mean", Traits("mean of the calibrated image probabilities"), lambda e, _: e.index.mean(e.p))

VOTE = Aggregator(
    "vote",
    Traits("smoothed share of the images' votes"),
    lambda e, _: (
        (e.index.sum(e.target.encode(e.target.decisions(e.p))) + 1 / len(e.target.classes)) / (e.index.sizes + 1)
    ),
)

CONFIDENCE = Aggregator(
    "confidence", Traits("mean weighted by each image's confidence"), lambda e, _: e.index.mean(e.p, e.confidence)
)

ENTROPY = Aggregator(
    "entropy", Traits("mean weighted by one minus each image's entropy"), lambda e, _: e.index.mean(e.p, e.certainty)
)

UNCALIBRATED = Aggregator(
    "mean_uncalibrated",
    Traits("mean without the temperature", follows_temperature=True),
    lambda e, _: e.index.mean(e.target.probabilities((e.logit - e.intercept) * e.temperature)),
)

OF_LOGITS = Aggregator(
    "mean_logit",
    Traits("the probability of the mean calibrated logit", follows_temperature=True),
    lambda e, _: e.target.probabilities(e.index.mean(e.logit)),
)

OF_PAIR = Aggregator(
    "pair_mean",
    Traits("mean of both backbones' means", uses="pair"),
    lambda e, _: e.index.mean(e.p + e.secondary_p) / 2,
)
