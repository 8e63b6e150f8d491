"""What a fold fitted, to and from its fold.json and aggregators.safetensors."""

from dataclasses import asdict
from typing import Any

import numpy as np
from safetensors.numpy import load, save

from cvrunner.aggregation.column_model import ColumnModel
from cvrunner.aggregation.fold_predictor import FoldPredictor
from cvrunner.aggregation.image_predictions import Parameters
from cvrunner.core.model_ids import ModelId
from cvrunner.targets.interface import Target


def packed(fitted: FoldPredictor) -> tuple[dict[str, Any], bytes]:
    arrays = {
        f"{backbone}/{method}/{key}": array
        for (backbone, method), parameters in fitted.parameters.items()
        for key, array in parameters.items()
    }
    facts = {
        "primary": fitted.primary,
        "secondary": fitted.secondary,
        "temperatures": fitted.temperatures,
        "magnification_weights": {key: row.tolist() for key, row in fitted.magnification_weights.items()},
    }
    if_any = {
        "intercepts": {arm: row.tolist() for arm, row in fitted.intercepts.items()},
        "columns": {arm: list(map(asdict, members)) for arm, members in fitted.column_models.items()},
        "stacks": [[*series, theta.tolist()] for series, theta in fitted.stacks.items()],
        "thresholds": [[*series, threshold] for series, threshold in fitted.thresholds.items()],
    }
    return facts | {key: value for key, value in if_any.items() if value}, save(arrays)


def unpacked(facts: dict[str, Any], arrays: bytes, series: list[ModelId], target: Target) -> FoldPredictor:
    """For these series alone."""
    parameters: dict[ModelId, Parameters] = {each: {} for each in series}
    for key, array in load(arrays).items():
        backbone, method, parameter = key.rsplit("/", 2)
        parameters.get((backbone, method), {})[parameter] = array
    return FoldPredictor(
        target,
        facts["temperatures"],
        {arm: np.array(row) for arm, row in facts["magnification_weights"].items()},
        facts["primary"],
        facts["secondary"],
        parameters,
        {arm: np.array(row) for arm, row in facts.get("intercepts", {}).items()},
        {arm: [ColumnModel(**each) for each in members] for arm, members in facts.get("columns", {}).items()},
        {(arm, method): np.array(theta) for arm, method, theta in facts.get("stacks", []) if (arm, method) in series},
        {(arm, method): threshold for arm, method, threshold in facts.get("thresholds", [])},
    )
