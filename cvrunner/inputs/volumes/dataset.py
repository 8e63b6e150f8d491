"""Brings resampled scans to the device, for training or for a frozen backbone to embed."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from cvrunner.backbones.backbone import Backbone
from cvrunner.inputs.volumes.augment import augment, draw
from cvrunner.inputs.volumes.networks import embedded, network_input
from cvrunner.inputs.volumes.store import ScanIndex, ScanStore
from cvrunner.inputs.volumes.views import View
from cvrunner.models.dataset import EVALUATION_BATCH, Batch, Dataset, InputSpec, batch_parts
from cvrunner.models.device import to_device
from cvrunner.models.fit import FitJob
from cvrunner.models.frozen import Weights, frozen_network, require_finite_features

SCANS_AT_ONCE = 4


class ScanDataset(Dataset):
    """Every scan has the same number of slices."""

    def __init__(self, store: ScanStore, view: View, backbone: Backbone, weights: bytes | None = None) -> None:
        self.store, self.view, self.backbone = store, view, backbone
        self.spec = InputSpec(backbone=backbone, weights=weights, planes=0 if view.is_volume else view.count or 1)

    @classmethod
    def open(cls, index: ScanIndex, view: View, backbone: Backbone, scans: Path, weights: Path | None = None) -> Self:
        return cls(ScanStore(scans, index), view, backbone, weights.read_bytes() if weights else None)

    def __len__(self) -> int:
        return len(self.store)

    def batches(
        self, rows: np.ndarray, random: np.random.Generator, job: FitJob, device: torch.device
    ) -> Iterator[Batch]:
        drawn = to_device(draw(random, len(rows), job.recipe, *self._shape_in_millimetres), device)
        for positions, share, ends_step in batch_parts(len(rows), job):
            scans = augment(self._scans(rows[positions], device), drawn[positions], self.view.is_volume)
            yield Batch((network_input(scans, self.backbone),), positions, share, ends_step)

    @torch.no_grad()
    def predict(self, network: torch.nn.Module, rows: np.ndarray, device: torch.device) -> np.ndarray:
        network.eval()
        # Every batch is full, so that a scan's output does not depend on how many others there are.
        batches = np.resize(rows, (-(-len(rows) // SCANS_AT_ONCE), SCANS_AT_ONCE))
        outputs = [network(network_input(self._scans(batch, device), self.backbone)) for batch in batches]
        return torch.cat(outputs)[: len(rows)].float().cpu().numpy()

    @property
    def _shape_in_millimetres(self) -> tuple[np.ndarray, float]:
        """Returns the grid's extent, and a pixel's size over a slice's thickness, or 0 where that is unknown."""
        (height, width), spacing = self.view.slice_shape, self.view.spacing
        if not (self.view.is_volume and spacing):
            return np.array([width, height, 1.0]), 0
        return np.multiply([width, height, self.view.count or 1], spacing), min(max(spacing[:2]) / spacing[2], 1)

    def _scans(self, rows: np.ndarray, device: torch.device) -> Tensor:
        return _slices(self.store, rows, device).unflatten(0, (len(rows), -1))


def _slices(store: ScanStore, rows: Sequence[int] | np.ndarray, device: torch.device) -> Tensor:
    shape = int(store.index.counts[rows].sum()), *store.index.shape
    staging = torch.empty(shape, dtype=torch.float16, pin_memory=device.type == "cuda")
    store.read(rows, staging.numpy())
    return staging.to(device, non_blocking=True).float()


def synthetic_store(count: int, slices: int, shape: tuple[int, int, int]) -> ScanStore:
    noise = np.random.default_rng(count).random((count * slices, *shape), np.float32).astype(np.float16)
    return ScanStore(noise.tobytes(), ScanIndex(np.full(count, slices), shape))


def synthetic_scans(view: View, channels: int, backbone: Backbone, rows: int) -> ScanDataset:
    """Returns so many scans of noise, for a backbone with random weights."""
    return ScanDataset(synthetic_store(rows, view.count or 1, (channels, *view.slice_shape)), view, backbone)


@torch.no_grad()
def embed_scans(
    backbone: Backbone,
    precision: str,
    rows: Sequence[int],
    store: ScanStore,
    weights: Weights,
    gpu: bool,
    runtime: str = "torch",
) -> list[np.ndarray]:
    """Returns each scan's (slices, features), or under a 3-D backbone its (1, features)."""
    features = []
    with frozen_network(backbone, precision, weights, gpu, runtime) as (network, accelerator):
        device, size = accelerator.device, EVALUATION_BATCH[accelerator.device.type]
        with accelerator.autocast():
            for row in rows:
                slices = _slices(store, [row], device)
                parts = [slices] if backbone.is_volumetric else slices.split(size)
                features.append(torch.cat([embedded(network, each, backbone) for each in parts]).float().cpu().numpy())
    return list(map(require_finite_features, features))
