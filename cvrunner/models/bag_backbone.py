"""What stands for the backbone of an arm whose features come from files."""

from cvrunner.core.fingerprint import fingerprint
from cvrunner.models.backbone import Backbone
from cvrunner.models.gated_attention import parameter_count

FROM_FILES = "features"


def bag_backbone(width: int) -> Backbone:
    """It names no bag: a fit's key has those of its own patients."""
    return Backbone(
        architecture=FROM_FILES,
        arguments={"width": width},
        image_size=0,
        mean=[],
        std=[],
        parameters=parameter_count(width),
        flops=0,
        digest=fingerprint(FROM_FILES, width),
        from_file=True,
        encoder=FROM_FILES,
    )
