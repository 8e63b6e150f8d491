"""Brings batches of decoded images to the device, for training or for a frozen backbone to embed."""

import io
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cvrunner.backbones.backbone import Backbone
from cvrunner.core.errors import GpuOutOfMemory
from cvrunner.inputs.images.augment import augment, coefficients, compiled_augment, draw
from cvrunner.inputs.images.stains import draw_stains, restained
from cvrunner.models.dataset import EVALUATION_BATCH, Batch, Dataset, InputSpec, batch_parts
from cvrunner.models.device import free_gpu_bytes, to_device
from cvrunner.models.fit import FitJob
from cvrunner.models.frozen import Weights, frozen_network, require_finite_features
from cvrunner.sources.pixel_cache import PixelCache, PixelIndex, resize_image, write_pixels

UPLOAD_BATCH = 256
# Resident images may take this share of a GPU's free memory. The rest is for the network.
MOST_FOR_IMAGES = 0.5


class ImageDataset(Dataset):
    def __init__(self, pixels: PixelCache, backbone: Backbone, weights: bytes | None = None) -> None:
        self.pixels, self.backbone = pixels, backbone
        self.spec = InputSpec(backbone=backbone, weights=weights)
        self._loader_type = ImageLoader  # a fit that trains on resident images is also evaluated on them

    @classmethod
    def open(cls, index: PixelIndex, backbone: Backbone, pixels: Path, weights: Path | None = None) -> Self:
        return cls(PixelCache(pixels, index), backbone, weights.read_bytes() if weights else None)

    def __len__(self) -> int:
        return len(self.pixels)

    def batches(
        self, rows: np.ndarray, random: np.random.Generator, job: FitJob, device: torch.device
    ) -> Iterator[Batch]:
        self._loader_type = ResidentImageLoader if job.images_on_gpu else ImageLoader
        loader = self._loader_type(self.pixels, self.backbone, device)
        drawn = draw(random, self.pixels.index.original[rows], job.recipe, self.backbone.framing)
        numbers = to_device(coefficients(drawn, self.pixels.index, rows), device)
        jitter = job.recipe.stain_jitter
        stains = to_device(draw_stains(random, len(rows), jitter), device) if jitter else None
        for positions, share, ends_step in batch_parts(len(rows), job):
            # A last batch of another size would be compiled again.
            is_compiled = job.compile and len(rows[positions]) == job.recipe.batch_size
            transform = compiled_augment(device.type) if is_compiled else augment
            images = transform(loader.canvases(rows[positions]), numbers[positions], loader.size)
            images = images if stains is None else restained(images, stains[positions])
            yield Batch((loader.normalise(images),), positions, share, ends_step)

    @torch.no_grad()
    def predict(self, network: torch.nn.Module, rows: np.ndarray, device: torch.device) -> np.ndarray:
        loader, size = self._loader_type(self.pixels, self.backbone, device), EVALUATION_BATCH[device.type]
        network.eval()
        # Every batch is full, so that an image's output does not depend on how many others there are.
        batches = np.resize(rows, (-(-len(rows) // size), size))
        outputs = [network(loader.evaluation_batch(batch)) for batch in batches]
        return torch.cat(outputs)[: len(rows)].float().cpu().numpy()


def synthetic_images(backbone: Backbone, min_crop_area: float, rows: int) -> ImageDataset:
    """Returns so many images of noise, of BreakHis's size, for a backbone with random weights."""
    picture = Image.effect_noise((700, 460), 60).convert("RGB")
    noise = resize_image(picture, backbone.image_size, min_crop_area, backbone.framing)
    index = write_pixels(file := io.BytesIO(), [noise] * rows)
    return ImageDataset(PixelCache(file.getvalue(), index), backbone)


class ImageLoader:
    """This loader copies each batch from the host."""

    def __init__(self, pixels: PixelCache, backbone: Backbone, device: torch.device) -> None:
        self.pixels, self.size, self.device = pixels, backbone.image_size, device
        normalisation = np.array([backbone.mean, backbone.std], np.float32)
        self._mean, self._std = 255 * to_device(normalisation, device)[..., None, None]

    def canvases(self, rows: np.ndarray) -> Tensor:
        """Returns the uint8 (rows, height, width, 3) images that augmentation starts from."""
        self.pixels.padded(rows, (batch := self._staging(self.pixels.canvas_shape(rows))).numpy())
        return batch.to(self.device, non_blocking=True)

    def crops(self, rows: np.ndarray) -> Tensor:
        """Returns the uint8 (rows, size, size, 3) centre crops."""
        batch = self._staging((len(rows), self.size, self.size, 3))
        self.pixels.centre_crops(rows, self.size, batch.numpy())
        return batch.to(self.device, non_blocking=True)

    def evaluation_batch(self, rows: np.ndarray) -> Tensor:
        return self.normalise(self.crops(rows).permute(0, 3, 1, 2))

    def normalise(self, images: Tensor) -> Tensor:
        """Turns (batch, 3, size, size) values from 0 to 255 into the backbone's channels-last input."""
        return ((images - self._mean) / self._std).contiguous(memory_format=torch.channels_last)

    def _staging(self, shape: tuple[int, ...]) -> Tensor:
        """Returns a buffer to gather a batch in. For a GPU it is pinned, and torch reuses it only after its copy."""
        return torch.empty(shape, dtype=torch.uint8, pin_memory=self.device.type == "cuda")


class ResidentImageLoader(ImageLoader):
    """This loader keeps every image on the device, from one fit to the next."""

    def __init__(self, pixels: PixelCache, backbone: Backbone, device: torch.device) -> None:
        super().__init__(pixels, backbone, device)
        resident = _resident(pixels.identity, device)
        if not resident:
            resident.extend(self._upload())
        self._canvases, self._crops = resident

    def _upload(self) -> tuple[Tensor, Tensor]:
        count, (height, width) = len(self.pixels), self.pixels.index.stored.max(axis=0)
        needed = 3 * count * (height * width + self.size**2)
        if self.device.type == "cuda" and needed > MOST_FOR_IMAGES * free_gpu_bytes():
            raise GpuOutOfMemory(f"The images need {needed / 1e9:.1f} GB of the GPU. Set `images_on_gpu: false`.")
        canvases = torch.zeros((count, height, width, 3), dtype=torch.uint8, device=self.device)
        crops = torch.empty((count, self.size, self.size, 3), dtype=torch.uint8, device=self.device)
        for start in range(0, count, UPLOAD_BATCH):
            rows = np.arange(start, min(start + UPLOAD_BATCH, count))
            batch, place = super().canvases(rows), slice(start, start + UPLOAD_BATCH)
            canvases[place, : batch.shape[1], : batch.shape[2]], crops[place] = batch, super().crops(rows)
        return canvases, crops

    def canvases(self, rows: np.ndarray) -> Tensor:
        return self._canvases[to_device(rows, self.device)]

    def crops(self, rows: np.ndarray) -> Tensor:
        return self._crops[to_device(rows, self.device)]


@lru_cache(maxsize=1)
def _resident(pixels: object, device: torch.device) -> list[Tensor]:
    return []


def embed(
    backbone: Backbone,
    precision: str,
    rows: np.ndarray,
    pixels: PixelCache,
    weights: Weights,
    gpu: bool,
    runtime: str = "torch",
) -> np.ndarray:
    """Returns the (rows, features) of these images."""
    (features,) = embed_each(backbone, precision, [(rows, pixels)], weights, gpu, runtime)
    return features


def embed_each(
    backbone: Backbone,
    precision: str,
    parts: Iterable[tuple[np.ndarray, PixelCache]],
    weights: Weights,
    gpu: bool,
    runtime: str = "torch",
) -> Iterator[np.ndarray]:
    """Yields the (rows, features) of each part."""
    with frozen_network(backbone, precision, weights, gpu, runtime) as (network, accelerator):
        for rows, pixels in parts:
            # One block serves all batches, within which autocast converts each weight only once.
            with accelerator.autocast():
                features = ImageDataset(pixels, backbone).predict(network, rows, accelerator.device)
            yield require_finite_features(features)
