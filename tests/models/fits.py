"""A small pixel cache and a small fit, without Ray."""

from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image

from cvrunner.backbones.networks import choose_backbone, fetch
from cvrunner.inputs.images.dataset import ImageDataset, synthetic_images
from cvrunner.models.finetune import FineTune
from cvrunner.models.fit import FitJob, LabelledRows, Recipe
from cvrunner.models.profiling import Workload
from cvrunner.sources.framing import CROP
from cvrunner.sources.pixel_cache import PixelCache, resize_image, write_pixels

STUDY = Recipe(30, 32, 1e-4, 1e-4, "plateau", 2, 5, 0.8, 0.5, 15, 0.1)


fine_tune = FineTune().fit


def cache_of(folder, pictures, size, framing=CROP):
    with (folder / "images").open("wb") as file:
        index = write_pixels(file, (resize_image(picture, size, STUDY.min_crop_area, framing) for picture in pictures))
    return PixelCache(folder / "images", index)


def small_fit(folder, architecture="test_resnet", size=32, count=32, precision="fp32", framing="crop", **recipe):
    """Returns a job and its data. Positive images are redder; the last quarter validates."""
    random, labels = np.random.default_rng(0), np.arange(count) % 2
    pictures = [
        Image.fromarray(random.normal((100 + 60 * label, 120, 120), 25, (40, 40 + row, 3)).astype(np.uint8))
        for row, label in enumerate(labels)
    ]
    backbone, weights = fetch(choose_backbone(architecture), size, pretrained=False, seed=0, framing=framing)
    train, validation = (
        LabelledRows.of(rows, np.arange(count), labels) for rows in np.split(np.arange(count), [count * 3 // 4])
    )
    settings = replace(STUDY, **{"epochs": 4, "batch_size": 8, "learning_rate": 3e-3} | recipe)
    data = ImageDataset(cache_of(folder, pictures, size, backbone.framing), backbone, weights)
    return FitJob(settings, None, precision, 1, train, validation, True), data


def workload_of(job, data):
    return Workload(FineTune(), job, partial(synthetic_images, data.backbone, job.recipe.min_crop_area))
