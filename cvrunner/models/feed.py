"""Brings batches of cached images to the training device."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from cvrunner.core.errors import GpuOutOfMemory
from cvrunner.models.backbone import Backbone
from cvrunner.models.device import send
from cvrunner.sources.pixel_cache import PixelCache

EVALUATION_BATCH = {"cpu": 8, "cuda": 64}
UPLOAD_BATCH = 256
# Of a card's free memory. The rest is for the network.
MOST_FOR_IMAGES = 0.5


class Feed:
    """Copies each batch from the host."""

    def __init__(self, pixels: PixelCache, backbone: Backbone, device: torch.device) -> None:
        self.pixels, self.size, self.device = pixels, backbone.image_size, device
        self._mean = 255 * torch.tensor(backbone.mean, device=device)[:, None, None]
        self._std = 255 * torch.tensor(backbone.std, device=device)[:, None, None]

    def canvases(self, rows: np.ndarray) -> Tensor:
        """uint8 (rows, height, width, 3), for augmentation."""
        self.pixels.padded(rows, (batch := self._staging(self.pixels.canvas_shape(rows))).numpy())
        return batch.to(self.device, non_blocking=True)

    def crops(self, rows: np.ndarray) -> Tensor:
        """uint8 (rows, size, size, 3), for evaluation."""
        self.pixels.centre_crops(
            rows, self.size, (batch := self._staging((len(rows), self.size, self.size, 3))).numpy()
        )
        return batch.to(self.device, non_blocking=True)

    def _staging(self, shape: tuple[int, ...]) -> Tensor:
        """Where a batch is gathered. For a card it is pinned, and torch reuses it only once its copy is done."""
        return torch.empty(shape, dtype=torch.uint8, pin_memory=self.device.type == "cuda")

    def normalise(self, images: Tensor) -> Tensor:
        """(batch, 3, size, size) from 0 to 255, to the backbone's channels-last input."""
        return ((images - self._mean) / self._std).contiguous(memory_format=torch.channels_last)

    @torch.no_grad()
    def predict(self, network: torch.nn.Module, rows: np.ndarray) -> np.ndarray:
        """The network's output for the evaluation pixels of each row."""
        network.eval()
        size = EVALUATION_BATCH[self.device.type]
        # Every batch is full, so that an image's output does not depend on how many others there are.
        batches = np.resize(rows, (-(-len(rows) // size), size))
        outputs = [network(self.normalise(self.crops(batch).permute(0, 3, 1, 2))) for batch in batches]
        return torch.cat(outputs)[: len(rows)].float().cpu().numpy()


class ResidentFeed(Feed):
    """Keeps every image on the device, from one fit to the next."""

    def __init__(self, pixels: PixelCache, backbone: Backbone, device: torch.device) -> None:
        super().__init__(pixels, backbone, device)
        held = _held(pixels.identity, device)
        if not held:
            held.extend(self._upload())
        self._canvases, self._crops = held

    def _upload(self) -> tuple[Tensor, Tensor]:
        count, (height, width) = len(self.pixels), self.pixels.index.stored.max(axis=0)
        needed = 3 * count * (height * width + self.size**2)
        if self.device.type == "cuda" and needed > MOST_FOR_IMAGES * torch.cuda.mem_get_info()[0]:
            raise GpuOutOfMemory(f"The images need {needed / 1e9:.1f} GB of the card. Set `images_on_gpu: false`.")
        canvases = torch.zeros((count, height, width, 3), dtype=torch.uint8, device=self.device)
        crops = torch.empty((count, self.size, self.size, 3), dtype=torch.uint8, device=self.device)
        for start in range(0, count, UPLOAD_BATCH):
            rows = np.arange(start, min(start + UPLOAD_BATCH, count))
            batch, place = super().canvases(rows), slice(start, start + UPLOAD_BATCH)
            canvases[place, : batch.shape[1], : batch.shape[2]], crops[place] = batch, super().crops(rows)
        return canvases, crops

    def canvases(self, rows: np.ndarray) -> Tensor:
        return self._canvases[send(rows, self.device)]

    def crops(self, rows: np.ndarray) -> Tensor:
        return self._crops[send(rows, self.device)]


@lru_cache(maxsize=1)
def _held(pixels: object, device: torch.device) -> list[Tensor]:
    return []
