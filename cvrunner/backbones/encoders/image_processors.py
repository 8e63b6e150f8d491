"""The normalisation that a transformers model's image processor applies."""

import numpy as np
from PIL import Image
from transformers import AutoImageProcessor

from cvrunner.backbones.encoders.snapshots import Snapshot
from cvrunner.core.errors import InputError

SIDE = 64


def processor_normalisation(snapshot: Snapshot, is_grey: bool, trusted: bool) -> tuple[list[float], list[float]]:
    """Measured on plain images, since processors state it in many ways: by default, by a factor, or in two steps."""
    try:
        processor = AutoImageProcessor.from_pretrained(
            snapshot.location, revision=snapshot.revision, trust_remote_code=trusted
        )
    except (OSError, ValueError):
        raise InputError(
            f"The image processor of {snapshot.title} cannot be loaded, so its normalisation is unknown. Give it, as "
            "in `normalisation: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}`."
        ) from None

    def response(colour: str) -> np.ndarray:
        picture = Image.new("L" if is_grey else "RGB", (SIDE, SIDE), colour)
        pixels = processor(images=picture, return_tensors="pt")["pixel_values"][0].double().numpy()
        return pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2]

    black, white = response("black"), response("white")
    if not is_grey and not np.isclose(response("red")[0], white[0]):
        raise InputError(f"{snapshot.title} takes its colours in another order than red, green, blue.")
    std = 1 / (white - black)
    return (0 - black * std).round(6).tolist(), std.round(6).tolist()
