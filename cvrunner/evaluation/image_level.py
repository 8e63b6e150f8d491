"""Image-level results, from the folds' image predictions."""

import numpy as np
import pandas as pd

from cvrunner.core.phrases import naturally_sorted
from cvrunner.evaluation.predictions import BINARY
from cvrunner.targets.interface import Target

FOLD = ["repeat", "fold", "backbone"]


def ensemble(predictions: pd.DataFrame, images: pd.DataFrame, role: str, target: Target) -> pd.DataFrame:
    """Returns each image's mean probability over the members, `before` and `after` calibration."""
    rows = predictions[predictions["role"] == role]
    before = target.probabilities(target.values(rows, "logit"))
    stages = target.columns("before", before) | target.columns("after", target.values(rows, "probability"))
    means = rows.assign(**stages).groupby([*FOLD, "image"], sort=False)[list(stages)].mean().reset_index()
    return means.join(images.filter(["patient", "unit", "label", "magnification"]), on="image")


def calibration_table(
    held_out: pd.DataFrame, temperatures: pd.DataFrame, bins: int, target: Target = BINARY
) -> pd.DataFrame:
    """Returns each fold's temperature, with the scores of its held-out images before and after calibration."""
    rows, metrics = [], [target.metric(name).with_bins(bins) for name in target.calibration_metrics]
    for key, fold in held_out.groupby(FOLD, sort=False):
        row, labels = dict(zip(FOLD, key, strict=True)), fold["label"].to_numpy()
        for stage in ("before", "after"):
            p = target.values(fold, stage)
            row |= {f"{metric.name}_{stage}": metric.estimate(labels, p) for metric in metrics}
        rows.append(row)
    return temperatures.merge(pd.DataFrame(rows), on=FOLD)


def image_metrics_table(scored: pd.DataFrame, bins: int, target: Target = BINARY) -> pd.DataFrame:
    """Scores all images, and each magnification's. A patient's images are dependent, so there are no intervals."""
    rows = []
    for backbone, images in scored.groupby("backbone", sort=False):
        subsets = [
            (name, images[images["magnification"] == name]) for name in naturally_sorted(images["magnification"])
        ]
        for name, subset in [("all", images), *subsets]:
            repeats = [_image_scores(repeat, bins, target) for _, repeat in subset.groupby("repeat")]
            row = {"backbone": backbone, "magnification": name, "images": subset["image"].nunique()}
            is_alike = target.predicts_classes and subset["label"].nunique() == 1
            note = "these images are of one class" if is_alike else ""
            rows.append({**row, **pd.DataFrame(repeats).mean(), "note": note, "threshold": target.usual_threshold})
    return pd.DataFrame(rows)


def member_scores(predictions: pd.DataFrame, images: pd.DataFrame, target: Target) -> pd.DataFrame:
    """Scores each member on its validation images."""
    rows, labels, keys = [], images["label"].to_numpy(), [*FOLD, "member"]
    for key, member in predictions[predictions["role"] == "validation"].groupby(keys, sort=False):
        scores = target.score_member(target.values(member, "logit"), labels[member["image"]])
        rows.append(dict(zip(keys, key, strict=True)) | scores)
    return pd.DataFrame(rows)


def _image_scores(images: pd.DataFrame, bins: int, target: Target) -> dict[str, float]:
    p, labels, folds = target.values(images, "after"), images["label"].to_numpy(), images["fold"].to_numpy()
    scores = target.score_images(p, labels, images["patient"].to_numpy())
    for metric in map(target.metric, target.image_metrics):
        # The calibration error is given even where one bin holds every image.
        is_defined = metric.name == "ece" or not metric.why_undefined(labels, p[None])
        scores[metric.name] = metric.with_bins(bins).estimates(labels, p[None], folds)[0] if is_defined else np.nan
    return scores
