"""What stands for the backbone of an arm whose features come from files."""

from cvrunner.core.fingerprint import fingerprint
from cvrunner.models.backbone import Backbone

FROM_FILES = "features"
# Of gated attention. They are here because the report states them, and it imports no torch.
HIDDEN, ATTENTION, DROPOUT = 128, 64, 0.5
# What a bag of any size costs a step, for the time left
OVERHEAD_FLOPS = 5_000_000


def bag_backbone(width: int, instances: float = 0) -> Backbone:
    """It names no bag: a fit's key has those of its own patients. `instances` is a step's, of an average bag."""
    return Backbone(
        architecture=FROM_FILES,
        arguments={"width": width},
        image_size=0,
        mean=[],
        std=[],
        parameters=(width + 1) * HIDDEN + (HIDDEN + 1) * (2 * ATTENTION + 1) + ATTENTION,  # for two classes
        flops=round(2 * HIDDEN * (width + 2 * ATTENTION) * instances) + OVERHEAD_FLOPS,
        digest=fingerprint(FROM_FILES, width),
        from_file=True,
        encoder=FROM_FILES,
    )
