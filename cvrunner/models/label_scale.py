"""A network learns a measurement in standard deviations of its training labels, and keeps that scale in its weights."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import torch

BUFFER = "label_scale"


def keep_label_scale(network: "torch.nn.Module", scale: Sequence | np.ndarray) -> None:
    """Adds the centre and the scale to the network's state. A joint network has them for each output."""
    import torch

    network.register_buffer(BUFFER, torch.tensor(scale, dtype=torch.float64).contiguous())


def on_label_scale(network: "torch.nn.Module", outputs: np.ndarray, centred: bool = False) -> np.ndarray:
    """Returns outputs in the label's unit, if the network has a scale. Parts of an output stay `centred`."""
    if not hasattr(network, BUFFER):
        return outputs
    centre, scale = np.array(network.get_buffer(BUFFER).tolist(), outputs.dtype)
    return scale * outputs + (0 if centred else centre)
