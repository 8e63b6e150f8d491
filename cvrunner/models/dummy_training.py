"""A real trainer on noise and random weights, to measure or to try a machine with."""

import io
from dataclasses import replace
from typing import Any

import numpy as np
from accelerate import Accelerator
from PIL import Image

from cvrunner.models.backbone import Backbone
from cvrunner.models.device import accelerated
from cvrunner.models.fit import Examples, FitJob, require_finite
from cvrunner.models.networks import choose_backbone, fetch
from cvrunner.models.recipe import Recipe
from cvrunner.models.trainer import Trainer
from cvrunner.sources.pixel_cache import PixelCache, resize_image, write_pixels

TRIAL_BACKBONE, TRIAL_SIZE = "resnet18", 64
TRIAL_RECIPE = Recipe(1, 8, 1e-4, 1e-4, "cosine", 2, 5, 0.8, 0.5, 15, 0.1)


def noise_trainer(job: FitJob, images: int, accelerator: Accelerator) -> Trainer:
    rows, file = np.arange(images), io.BytesIO()
    noise = resize_image(
        Image.effect_noise((700, 460), 60).convert("RGB"), job.backbone.image_size, job.recipe.min_crop_area
    )
    index = write_pixels(file, [noise] * images)
    pixels = PixelCache(file.getvalue(), index)
    return Trainer(replace(job, train=Examples.of(rows, rows, rows % 2)), pixels, None, accelerator)


def job_without_images(backbone: Backbone, recipe: Recipe, precision: str, **options: Any) -> FitJob:
    nothing = np.empty(0, int)
    return FitJob(backbone, recipe, precision, 0, Examples(nothing, nothing, nothing), None, False, **options)


def trial_loss(precision: str, gpu: bool) -> float:
    """Over two steps of a small network."""
    backbone, _ = fetch(choose_backbone(TRIAL_BACKBONE), TRIAL_SIZE, False, 0)
    with accelerated(gpu, precision) as accelerator:
        job = job_without_images(backbone, TRIAL_RECIPE, precision)
        loss = noise_trainer(job, 2 * TRIAL_RECIPE.batch_size, accelerator).steps(1).item()
    require_finite(loss, "The loss of a training step")
    return loss
