"""A frozen backbone: each image is embedded once, and a fit is a logistic regression."""

from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load, save
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from cvrunner.training.backbones import build
from cvrunner.training.device import accelerated
from cvrunner.training.feed import Feed
from cvrunner.training.recipe import Backbone, Examples, FitError, FitResult
from cvrunner.training.store import ImageStore


def embed(
    backbone: Backbone, precision: str, rows: np.ndarray, store: ImageStore, weights: Path, gpu: bool
) -> np.ndarray:
    """(rows, features)"""
    with accelerated(gpu, precision) as accelerator:
        network = accelerator.prepare(build(backbone, weights).to(memory_format=torch.channels_last))
        features = Feed(store, backbone, accelerator.device).predict(network, rows)
    if not np.isfinite(features).all():
        raise FitError("The backbone's features are not finite. Check its weights, or set `precision: fp32`.")
    return features


def fit_probe(features: np.ndarray, train: Examples, c: float) -> FitResult:
    seen = features[train.rows].astype(np.float64)
    scaler = StandardScaler(copy=False).fit(seen)
    probe = LogisticRegression(C=c, max_iter=2000).fit(scaler.transform(seen), train.labels, train.weights)
    weight = probe.coef_[0] / scaler.scale_
    bias = probe.intercept_ - weight @ scaler.mean_
    coefficients = save({"weight": weight, "bias": bias})
    return FitResult(probe_logits(features, coefficients), coefficients)


def probe_logits(features: np.ndarray, coefficients: bytes) -> np.ndarray:
    probe = load(coefficients)
    return (np.einsum("ij,j->i", features, probe["weight"]) + probe["bias"]).astype(np.float32)
