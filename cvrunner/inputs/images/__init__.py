"""Images, as a backbone's input."""

import io
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd
from PIL import Image

from cvrunner.backbones.backbone import Backbone
from cvrunner.core.errors import InputError
from cvrunner.inputs.backbone_input import BackboneInput
from cvrunner.inputs.images.decoding import PixelShape, decoded, index_new_images
from cvrunner.inputs.interface import Explanation, GraphInput, InputText, Manifest, Originals, mean_attributions
from cvrunner.inputs.workspace import Workspace
from cvrunner.models.dataset import Form, InputSpec, SharedDataset
from cvrunner.models.fit import FitJob, FittedModel
from cvrunner.models.interface import Attribution, Learner, Model
from cvrunner.sources.decoding import decode, pixel_hash
from cvrunner.sources.pixel_cache import PixelCache, cache_bytes, resize_image, write_pixels
from cvrunner.sources.scan import stored_path

if TYPE_CHECKING:
    import torch

    from cvrunner.models.profiling import Workload

BACKBONE_KEYS = (
    *("pretrained", "model_arguments", "pooling", "normalisation", "trust_remote_code"),
    *("image_size", "framing", "precision"),
)
AUGMENTATION_KEYS = (
    *("min_crop_area", "rotation_degrees", "colour_jitter", "stain_jitter", "augmentation_strength"),
    *("flip_probability", "horizontal_flip", "vertical_flip"),
)
SPEED_KEYS = "compile", "images_on_gpu", "cudnn_benchmark", "pack_gpus", "gradient_accumulation"
# `explain` draws over a picture of at most this side, and loads each member once for so many images.
LONGEST_SIDE, IMAGES_AT_ONCE = 1024, 32


class Images(BackboneInput):
    """The cohort's images are decoded once, and augmented in batches on the training device."""

    name = "images"
    form: ClassVar[Form] = "images"
    noun = "image"
    given_as = how_to_give = "a backbone"
    default_learner = "finetune"
    uses: ClassVar[tuple[str, ...]] = (*BACKBONE_KEYS, *AUGMENTATION_KEYS, *SPEED_KEYS)
    reads_image_files = True
    trains_backbone = True

    def _fetched(self, pretrained: bool, seed: int) -> tuple[Backbone, bytes]:
        from cvrunner.backbones.networks import fetch

        return fetch(self.choice, self.settings.image_size, pretrained, seed, self.settings.framing)

    def index(self, workspace: Workspace) -> Manifest:
        return index_new_images(workspace, self.pixel_shape)

    @property
    def pixel_shape(self) -> PixelShape:
        """The pixel cache keeps only what the smallest crop of any fit or trial can reach."""
        settings = self.settings
        _, strengths = (settings.search.space if settings.search else {}).get("augmentation_strength", ("", []))
        strongest = max(strengths or [settings.augmentation_strength])
        return settings.image_size, settings.augmentation(strongest)["min_crop_area"], self.backbone.framing

    @property
    def hash_column(self) -> str:
        return "pixel_hash"

    def key(self, precision: str) -> object:
        return self.backbone.key(precision)

    @property
    def spec(self) -> InputSpec:
        return InputSpec(backbone=self.backbone)

    def working_copy(self, rows: int) -> tuple[str, int]:
        return f"images {self.pixel_shape}", int(cache_bytes(rows, self.settings.image_size))

    def workload(self, learner: Learner, job: FitJob) -> "Workload | None":
        from cvrunner.inputs.images.dataset import synthetic_images
        from cvrunner.models.profiling import Workload

        make_data = partial(synthetic_images, self.backbone, job.recipe.min_crop_area)
        return Workload(learner, job, make_data) if isinstance(learner, Model) else None

    def share(self, workspace: Workspace, precision: str) -> SharedDataset:
        from cvrunner.inputs.images.dataset import ImageDataset

        images = decoded(workspace, self.pixel_shape)
        files = (images.file, self.weights) if self.weights else (images.file,)
        return SharedDataset(partial(ImageDataset.open, images.index, self.backbone), files)

    def describe(self, learner: Learner, precision: str) -> InputText:
        network = self.backbone
        mean, std = self._normalisation_in_words
        source = f", from {network.normalisation_source}" if network.normalisation_source else ""
        published = ", as the model's authors frame them" if network.framing_is_published else ""
        return InputText(
            model=f"the network {network.architecture}, {learner.description} on these data",
            source=self._source_in_words(precision),
            preparation=[
                f"Images were {network.framing.describe(network.image_size)}{published}; values from 0 to 1 were "
                f"normalised by a mean of {mean} and a standard deviation of {std}."
            ],
            training=self._describe_augmentation(),
            size=f"{network.image_size} × {network.image_size} pixels",
            normalisation=f"mean {mean}; SD {std}{source}",
        )

    def _describe_augmentation(self) -> list[str]:
        settings, is_whole = self.settings, self.backbone.framing.is_whole
        sentences = [
            f"Augmentation was a random {'shift and zoom out' if is_whole else 'resized crop'} (area "
            f"{settings.min_crop_area:g} to 1), {_describe_flips(*settings.flips)}, rotation up to "
            f"{settings.rotation_degrees:g}°, and brightness, contrast and saturation ±{settings.colour_jitter:g}."
        ]
        if settings.stain_jitter:
            sentences.append(
                "The optical densities of haematoxylin, eosin and the remainder were each scaled and shifted by up to "
                f"±{settings.stain_jitter:g} (Tellez and others 2018)."
            )
        if is_whole:
            sentences.append("A rotated image was shrunk to fit, so that all of it stayed in view.")
        if (strength := settings.stated("augmentation_strength")) != "1":
            area = "zoom" if is_whole else "crop"
            sentences.append(f"The {area}, rotation and colour ranges were scaled by a strength ({strength}).")
        return sentences

    def graph_input(self) -> GraphInput:
        from cvrunner.inputs.images.graph import framed_images

        return framed_images(self.backbone, self.frozen_weights.path.read_bytes() if self.frozen_weights else None)

    def explain(
        self, rows: pd.DataFrame, learner: Learner, members: Sequence[FittedModel], originals: Originals
    ) -> Iterator[Explanation]:
        for start in range(0, len(rows), IMAGES_AT_ONCE):
            crops, backdrops = [], []
            for _, row in rows.iloc[start : start + IMAGES_AT_ONCE].iterrows():
                picture = _original_picture(row, originals)
                crop, extent = self._scored_crop(picture)
                crops.append(crop)
                backdrops.append((picture, picture.size, extent))
                picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            for attribution, backdrop in zip(self._attribute(crops, learner, members), backdrops, strict=True):
                yield Explanation(attribution, *backdrop)

    def _attribute(
        self, crops: list["torch.Tensor"], learner: Learner, members: Sequence[FittedModel]
    ) -> list[Attribution]:
        return mean_attributions(learner, members, self.spec, crops)

    def _scored_crop(self, picture: Image.Image) -> tuple["torch.Tensor", tuple[float, float, float, float]]:
        """Returns what the network is shown of a picture, and its left, right, bottom and top in the picture."""
        import torch

        from cvrunner.inputs.images.dataset import ImageLoader

        size = self.backbone.image_size
        index = write_pixels(file := io.BytesIO(), [resize_image(picture, *self.pixel_shape)])
        corner = np.round((index.stored[0] - size) / 2) + (index.resized[0] - index.stored[0]) / 2
        (top, left), (bottom, right) = np.array([corner, corner + size]) * index.original[0] / index.resized[0]
        loader = ImageLoader(PixelCache(file.getvalue(), index), self.backbone, torch.device("cpu"))
        return loader.evaluation_batch(np.zeros(1, int)), (left, right, bottom, top)


def _describe_flips(horizontal: float, vertical: float) -> str:
    if horizontal == vertical:
        return f"horizontal and vertical flips (probability {horizontal:g})" if horizontal else "no flips"
    return ", ".join(
        f"{direction} flips (probability {probability:g})" if probability else f"no {direction} flips"
        for direction, probability in (("horizontal", horizontal), ("vertical", vertical))
    )


def _original_picture(row: pd.Series, originals: Originals) -> Image.Image:
    path = originals.image_root / row["image"]
    if not stored_path(path).exists():
        raise InputError(f"There is no file {path}. Name the folder of the images with --image-root.")
    if pixel_hash(picture := decode(path, originals.scale)) != row["pixel_hash"]:
        raise InputError(f"{path} is not the image that the run scored. See --image-root.")
    return picture
