"""A frozen backbone: each image is embedded once, and a fit is a logistic regression."""

from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from cvrunner.training.backbones import build
from cvrunner.training.device import accelerated, predict
from cvrunner.training.recipe import Backbone, Examples, FitError, FitResult
from cvrunner.training.store import ImageStore


def embed(
    backbone: Backbone, precision: str, rows: np.ndarray, store: ImageStore, weights: Path, gpu: bool
) -> np.ndarray:
    """(rows, features)"""
    with accelerated(gpu, precision) as accelerator:
        network = accelerator.prepare(build(backbone, weights).to(memory_format=torch.channels_last))
        features = predict(network, backbone, store, rows, accelerator.device)
    if not np.isfinite(features).all():
        raise FitError("The backbone's features are not finite. Check its weights, or set `precision: fp32`.")
    return features


def fit_probe(features: np.ndarray, train: Examples, c: float) -> FitResult:
    seen = features[train.rows].astype(np.float64)
    scaler = StandardScaler().fit(seen)
    probe = LogisticRegression(C=c, max_iter=2000).fit(scaler.transform(seen), train.labels, train.weights)
    weight = probe.coef_[0] / scaler.scale_
    bias = probe.intercept_ - weight @ scaler.mean_
    logits = (np.einsum("ij,j->i", features, weight) + bias).astype(np.float32)
    return FitResult(logits, save({"weight": weight, "bias": bias}))
