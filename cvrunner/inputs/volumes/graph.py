"""Resampled scans, as the input of an ONNX graph."""

import numpy as np

from cvrunner.backbones.backbone import Backbone
from cvrunner.backbones.networks import build
from cvrunner.inputs.bags.dataset import BagDataset
from cvrunner.inputs.bags.graph import MeanOfBag, WholeBag
from cvrunner.inputs.bags.store import BagIndex, BagStore
from cvrunner.inputs.interface import GraphInput
from cvrunner.inputs.volumes.dataset import ScanDataset, embed_scans, synthetic_store
from cvrunner.inputs.volumes.networks import FrozenFront, SlicesFront, TrainedFront
from cvrunner.inputs.volumes.preparation import Preparation
from cvrunner.models.dataset import Dataset, Vectors

PREPARED = "values from 0 to 1, resampled and windowed as the model card says, in a radiologist's orientation"


def whole_scans(how: Preparation, backbone: Backbone, frozen_weights: bytes | None) -> GraphInput:
    slices, shape = how.view.count or 1, (len(how.channels), *how.view.slice_shape)

    def example(count: int) -> tuple[np.ndarray, Dataset]:
        store, rows = synthetic_store(count, slices, shape), list(range(count))
        scans = store.read(rows).astype(np.float32).reshape(count, slices, *shape)
        if not frozen_weights:
            return scans, ScanDataset(store, how.view, backbone)
        features = embed_scans(backbone, "fp32", rows, store, frozen_weights, False)
        return scans, Vectors(np.reshape(features, (count, -1)))

    front = FrozenFront(backbone, build(backbone, frozen_weights).eval()) if frozen_weights else TrainedFront(backbone)
    return GraphInput("scans", f"float32 (scans, {', '.join(map(str, (slices, *shape)))}): {PREPARED}", front, example)


def slices_of_a_scan(how: Preparation, backbone: Backbone, weights: bytes, is_averaged: bool) -> GraphInput:
    shape = len(how.channels), *how.view.slice_shape

    def example(slices: int) -> tuple[np.ndarray, Dataset]:
        store = synthetic_store(1, slices, shape)
        (bag,) = embed_scans(backbone, "fp32", [0], store, weights, False)
        bags = BagDataset(BagStore(bag.tobytes(), BagIndex(np.array([slices]), bag.shape[1], "float32")))
        return store.read([0]).astype(np.float32), Vectors(bag.mean(axis=0, keepdims=True)) if is_averaged else bags

    front = SlicesFront(backbone, build(backbone, weights).eval(), MeanOfBag() if is_averaged else WholeBag())
    return GraphInput(
        "slices", f"float32 (slices, {', '.join(map(str, shape))}) of one scan: {PREPARED}", front, example
    )
