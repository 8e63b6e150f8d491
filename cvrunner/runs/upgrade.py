"""Completes the run of an earlier release. These values are history: they never follow today's code."""

from typing import Any

import pandas as pd

from cvrunner.runs.record import RunRecord

FIRST_RULES: dict[str, dict[str, Any]] = {
    "mean": {"description": "mean of the calibrated image probabilities"},
    "vote": {"description": "smoothed share of the images called positive"},
    "confidence": {"description": "mean weighted by each image's confidence"},
    "entropy": {"description": "mean weighted by one minus each image's entropy"},
    "magnification_equal": {"description": "mean over magnifications of each one's mean"},
    "magnification_reliability": {"description": "magnification means weighted by their Brier skill"},
    "hierarchical": {"description": "entropy weights within a magnification, Brier skill across them"},
    "attention": {
        "description": "attention network over each image's reliability features",
        "uses": "primary",
        "must_beat_platt": True,
    },
    "mean_uncalibrated": {"description": "mean without the temperature", "follows_temperature": True},
    "mean_logit": {"description": "sigmoid of the mean calibrated logit", "follows_temperature": True},
    "platt": {"description": "logistic regression on the mean logit"},
    "pair_mean": {"description": "mean of both backbones' means", "uses": "pair"},
    "stack": {
        "description": "logistic regression on both backbones' mean logits",
        "uses": "pair",
        "must_beat_platt": True,
    },
    "attention_anchored": {
        "description": "attention over the image logits, starting as platt",
        "uses": "primary",
        "must_beat_platt": True,
    },
}
PROBE = {"learner": "probe", "description": "frozen", "frozen": True}
FINE_TUNED = {"learner": "finetune", "description": "fine-tuned", "frozen": False}


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    if "rules" in record:
        return record
    config = record["config"]
    return record | {
        "arms": dict.fromkeys(record["backbones"], PROBE if config["frozen"] else FINE_TUNED),
        "rules": {name: FIRST_RULES[name] for name in config["methods"]},
    }


def with_sites_not_called_unit(record: RunRecord, images: pd.DataFrame) -> tuple[RunRecord, pd.DataFrame]:
    """Before runs had units, `--group-by unit` stored a hospital's units under that name."""
    if record.config.unit or "unit" not in images:
        return record, images
    renamed = record.model_copy(update={"site_column": record.site_column and "unit column"})
    return renamed, images.rename(columns={"unit": "unit column"})
