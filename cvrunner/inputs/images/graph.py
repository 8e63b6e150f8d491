"""Framed images, as the input of an ONNX graph."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from cvrunner.backbones.backbone import Backbone
from cvrunner.backbones.networks import build
from cvrunner.inputs.images.dataset import ImageDataset, ImageLoader, embed
from cvrunner.inputs.interface import GraphInput
from cvrunner.models.dataset import Dataset, Vectors
from cvrunner.sources.pixel_cache import PixelCache, resize_image, write_pixels


class NormalisedImages(nn.Module):
    """It normalises the images, and embeds them where the backbone is frozen."""

    def __init__(self, backbone: Backbone, frozen_weights: bytes | None) -> None:
        super().__init__()
        self.mean, self.std = (
            nn.Buffer(255 * torch.tensor(each)[:, None, None]) for each in (backbone.mean, backbone.std)
        )
        self.embed = build(backbone, frozen_weights) if frozen_weights else nn.Identity()

    def forward(self, images: Tensor, networks: Iterable[Any]) -> list[Tensor]:
        shown = self.embed((images - self.mean) / self.std)
        return [network(shown) for network in networks]


def framed_images(backbone: Backbone, frozen_weights: bytes | None = None) -> GraphInput:
    size = backbone.image_size

    def example(count: int) -> tuple[np.ndarray, Dataset]:
        patches = np.random.default_rng(count).integers(0, 256, (count, 8, 8, 3), np.uint8)
        pictures = (Image.fromarray(each).resize((size, size)) for each in patches)
        index = write_pixels(file := io.BytesIO(), [resize_image(each, size, 1, backbone.framing) for each in pictures])
        pixels, rows = PixelCache(file.getvalue(), index), np.arange(count)
        images = ImageLoader(pixels, backbone, torch.device("cpu")).crops(rows).permute(0, 3, 1, 2).float()
        if frozen_weights:
            return images.contiguous().numpy(), Vectors(embed(backbone, "fp32", rows, pixels, frozen_weights, False))
        return images.contiguous().numpy(), ImageDataset(pixels, backbone)

    description = (
        f"float32 (images, 3, {size}, {size}): RGB values from 0 to 255 of one patient's images, which were "
        f"{backbone.framing.describe(size)}"
    )
    return GraphInput("images", description, NormalisedImages(backbone, frozen_weights), example)
