"""Reads the run.json of formats 1 and 2 as one of today's, and mends what earlier releases stored."""

from pathlib import Path
from typing import Any

import pandas as pd

from cvrunner.cohort.sheets import column_name
from cvrunner.config.config import STORED, Config
from cvrunner.evaluation.refits import GROUP_JACKKNIFE
from cvrunner.runs.record import RunRecord
from cvrunner.targets.interface import Target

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
    "mean_uncalibrated": {"description": "mean without the temperature"},
    "mean_logit": {"description": "sigmoid of the mean calibrated logit"},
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
# An arm's input, by whether it read bags and whether its learner saw one vector a row
INPUTS = {(False, False): "images", (False, True): "embedded", (True, False): "bags", (True, True): "mean"}


def upgraded(stored: dict[str, Any]) -> RunRecord:
    from cvrunner.runs.arms import record_arm, restore_arm  # a report of today's format is spared these imports

    if "rules" not in stored:
        frozen = stored["config"]["frozen"]
        stored = stored | {
            "arms": {
                name: {"learner": "probe" if frozen else "finetune", "frozen": frozen} for name in stored["backbones"]
            },
            "rules": {name: FIRST_RULES[name] for name in stored["config"]["methods"]},
        }
    # An arm of bags stood among the backbones, for the sake of its number of features.
    backbones = {name: each for name, each in stored["backbones"].items() if not stored["arms"][name].get("bags")}
    arms = {name: _arm(arm, stored["backbones"].get(name)) for name, arm in stored["arms"].items()}
    record = RunRecord.model_validate(
        stored | {"begun_in_format": stored["format_version"], "backbones": backbones, "arms": arms}, context=STORED
    )
    noun = "unit" if record.config.unit else "patient"
    described = {
        name: record_arm(
            restore_arm(record, name, Path()), record.arms[name].columns, record.target, noun, record.precision
        )
        for name in record.trained_arms
    }
    return record.model_copy(update={"arms": record.arms | described})


def _arm(arm: dict[str, Any], backbone: dict[str, Any] | None) -> dict[str, Any]:
    if not backbone:
        return arm
    arm = arm | {"input": INPUTS[arm.get("bags", False), arm["frozen"]]}
    if not arm.get("bags"):
        return arm
    # Its `model_arguments` were ignored, so its weights have the usual sizes.
    settings = arm["settings"] | {"model_arguments": {}}
    return arm | {"provenance": {"features": backbone["arguments"]["width"]}, "settings": settings}


def with_sites_not_called_unit(record: RunRecord, images: pd.DataFrame) -> tuple[RunRecord, pd.DataFrame]:
    """Renames a column of sites, because before runs had units `--group-by unit` stored it as `unit`."""
    if record.config.unit or "unit" not in images:
        return record, images
    renamed = record.model_copy(update={"site_column": record.site_column and "unit column"})
    return renamed, images.rename(columns={"unit": "unit column"})


def has_sites_as_groups(record: RunRecord) -> bool:
    """Returns whether the run is from before there were sites, when `group_by` wrote its column over `group`."""
    config = record.config
    own = column_name(config.group_column or "group"), column_name(config.patient_column or "patient")
    return column_name(config.group_by) not in ("group", "patient", *own) and not record.site_column


def replicates_that_stand(table: pd.DataFrame, target: Target, config: Config) -> pd.DataFrame:
    """Returns the replicates that today's tests can use.

    Earlier releases also stored a jackknife over folds, and had fewer metrics. They scored decisions without the
    chosen threshold, and took all grades to be one step apart.
    """
    outdated = []
    if not set(target.paired_metrics) <= set(table):
        outdated += ["accuracy"] if config.operating_point else []
        outdated += ["mae", "rps"] if target.scored_as != target.kind else []
    return table[table["test"] == GROUP_JACKKNIFE].drop(columns=outdated, errors="ignore")
