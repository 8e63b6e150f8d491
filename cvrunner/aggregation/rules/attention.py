"""Rules that learn how much each of a patient's images counts."""

from typing import Any

from cvrunner.aggregation.rules.interface import Aggregator, Traits
from cvrunner.targets.binary import Binary


def _attention(name: str, description: str, anchored: bool) -> Aggregator:
    def network() -> Any:
        # Imported on use, so that settings can be checked and runs opened without torch.
        from cvrunner.aggregation.attention_networks import AnchoredAttention, StudyAttention

        return AnchoredAttention if anchored else StudyAttention

    return Aggregator(
        name,
        Traits(description, uses="primary", must_beat_platt=True),
        apply=lambda e, fitted: network().apply_fitted(e, fitted)[0],
        fit=lambda fitting: network().fit(fitting),
        attends=lambda e, fitted: network().apply_fitted(e, fitted)[1],
        suits=(Binary,),
    )


STUDY = _attention("attention", "attention network over each image's reliability features", anchored=False)
ANCHORED = _attention("attention_anchored", "attention over the image logits, starting as platt", anchored=True)
