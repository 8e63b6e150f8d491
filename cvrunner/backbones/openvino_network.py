"""Runs a frozen 2-D backbone on the CPU in OpenVINO, which fuses its layers."""

import sys
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cvrunner.core.errors import TaskError

PRECISIONS = {"fp32": "f32", "bf16": "bf16"}
# Its features may be so many times as far from fp32's as torch's own are in that precision, and this share further.
ERROR_FACTOR, ERROR_SHARE = 3, 1e-3


class OpenVinoNetwork(torch.nn.Module):
    """It computes in batches of the example's size, on as many threads as torch has now."""

    def __init__(self, network: torch.nn.Module, example: Tensor, precision: str) -> None:
        super().__init__()
        openvino, self._shape = _import_openvino(), example.shape
        settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": PRECISIONS[precision]}
        try:
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                model = openvino.convert_model(network, example_input=example, input=[list(example.shape)])
            # Each worker would pin its threads to the same first cores.
            self._compiled = openvino.Core().compile_model(model, "CPU", settings | {"ENABLE_CPU_PINNING": False})
        except Exception as error:  # tracing, conversion and compilation each have their own types
            cause = str(error).strip().partition("\n")[0]
            raise TaskError(f"OpenVINO cannot run this backbone ({cause}). Set `runtime: torch`.") from None
        # Tracing follows one path through a network, so the check takes other pictures than the example.
        self._require_features_of(network, example[:2].flip(-1), precision)

    def forward(self, pictures: Tensor) -> Tensor:
        features = []
        for part in pictures.split(self._shape[0]):
            batch = np.zeros(self._shape, np.float32)
            batch[: len(part)] = part.numpy()
            features.append(self._compiled(batch)[0][: len(part)])
        return torch.from_numpy(np.concatenate(features))

    @torch.no_grad()
    def _require_features_of(self, network: torch.nn.Module, pictures: Tensor, precision: str) -> None:
        exact = network(pictures)
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            allowed = ERROR_FACTOR * (network(pictures) - exact).norm() + ERROR_SHARE * exact.norm()
        if not (self(pictures) - exact).norm() <= allowed:
            raise TaskError("OpenVINO gives other features of this backbone than torch. Set `runtime: torch`.")


def _import_openvino() -> Any:
    # Its import would otherwise report to its maker over the network.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino
