"""Rules that learn how much each of a patient's images counts."""

from typing import Any

from cvrunner.aggregation.rules.interface import Aggregator, Traits
from cvrunner.targets.binary import Binary


def _attention(name: str, description: str, anchored: bool) -> Aggregator:
    def network() -> Any:
        # It is imported on use, so that settings can be checked and runs opened without torch.
        from cvrunner.aggregation.attention_networks import AnchoredAttention, StudyAttention

        return AnchoredAttention if anchored else StudyAttention

    return Aggregator(
        name,
        Traits(description, uses="primary", must_beat_platt=True),
        apply=lambda images, parameters: network().predict(images, parameters)[0],
        fit=lambda data: network().fit(data),
        attention=lambda images, parameters: network().predict(images, parameters)[1],
        suits=(Binary,),
    )


ATTENTION = _attention(
    "attention",
    "attention network over each image's probability, entropy and other reliability features",
    anchored=False,
)
ATTENTION_ANCHORED = _attention(
    "attention_anchored",
    "logistic regression on an attention-weighted mean of the image logits, initialised as platt",
    anchored=True,
)
