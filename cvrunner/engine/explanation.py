"""What the members that held a patient out make of each place in that patient's bags and images."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import nearest
from cvrunner.models.activation_map import activation_maps
from cvrunner.models.bag_feed import INSTANCES_AT_ONCE
from cvrunner.models.feed import Feed
from cvrunner.models.fit import Trained
from cvrunner.models.gated_attention import GatedAttention
from cvrunner.models.learners.interface import Learner
from cvrunner.models.networks import build, with_head
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.record import FoldRecord
from cvrunner.runs.stored import StoredRun
from cvrunner.sources.pixel_cache import PixelCache, resize_image, write_pixels

Extent = tuple[float, float, float, float]  # left, right, bottom and top, in a picture's pixels


def folds_holding_out(run: StoredRun, folder: RunFolder, patient: str, arm: str) -> list[FoldRecord]:
    """No member of these trained on the patient, or stopped by them, and each kept its weights."""
    own = run.splits[run.splits["patient"] == patient]
    if own.empty:
        raise InputError(f"The run has no patient '{patient}'. {nearest(patient, run.images['patient'].unique())}")
    is_held_out = (own["role"] == "test").groupby([own["repeat"], own["fold"]]).all()
    folds = [fold for fold in run.record.folds if is_held_out.get((fold.repeat, fold.fold))]
    if not folds:
        raise InputError(f"Patient {patient} was never held out, so a map would show what the models learned by heart.")
    if kept := [fold for fold in folds if all(folder.has_weights(member[arm]) for member in fold.fits)]:
        return kept
    raise InputError(f"{folder.path} lacks the weights to explain with. Repeat its command with `keep_weights: all`.")


@dataclass(frozen=True)
class Instances:
    """Of one bag, as the mean over the members."""

    attention: np.ndarray | None  # (instances,), which sums to 1; None where all count the same
    logits: np.ndarray  # (instances, width): each one's part of the bag's logits, to which they sum


def explain_bag(learner: Learner, members: Sequence[Trained], bag: np.ndarray) -> Instances:
    blocks = torch.from_numpy(bag).split(INSTANCES_AT_ONCE["cpu"])
    if learner.reads == "features":
        logits = [
            np.concatenate([_predict(learner, member, block.float().numpy()) for block in blocks]) for member in members
        ]
        return Instances(None, np.mean(logits, axis=0) / len(bag))
    each = [GatedAttention.trained(member.weights).of_whole_bag(blocks) for member in members]
    attention, alone = (torch.stack(part).numpy() for part in zip(*each, strict=True))
    return Instances(attention.mean(axis=0), (attention[..., None] * alone).mean(axis=0))


@dataclass(frozen=True)
class Crop:
    """What a network is shown of a picture."""

    pixels: PixelCache  # of this one image
    extent: Extent

    @classmethod
    def of(cls, picture: Image.Image, image_size: int, least_crop_area: float) -> "Crop":
        index = write_pixels(file := io.BytesIO(), [resize_image(picture, image_size, least_crop_area)])
        corner = np.round((index.stored[0] - image_size) / 2) + (index.resized[0] - index.stored[0]) / 2
        (top, left), (bottom, right) = np.array([corner, corner + image_size]) * index.original[0] / index.resized[0]
        return cls(PixelCache(file.getvalue(), index), (left, right, bottom, top))


def explain_images(
    learner: Learner, members: Sequence[Trained], frozen_weights: bytes | None, crops: Sequence[Crop]
) -> np.ndarray:
    """(images, width, side, side) class activation maps, as the mean over the members."""
    backbone = members[0].backbone

    def image(crop: Crop) -> torch.Tensor:
        feed = Feed(crop.pixels, backbone, torch.device("cpu"))
        return feed.normalise(feed.crops(np.zeros(1, int)).permute(0, 3, 1, 2))

    if frozen_weights:
        network = build(backbone, frozen_weights).eval()
        with torch.no_grad():
            slopes = torch.from_numpy(_slopes(learner, members, network(image(crops[0]))[0].numpy()))
        return np.stack([activation_maps(network, image(crop), lambda features: features @ slopes) for crop in crops])
    network, maps = with_head(build(backbone, None), backbone, members[0].target), []
    for member in members:
        network.load_state_dict(load(member.weights))
        maps.append([activation_maps(network, image(crop)) for crop in crops])
    return np.mean(maps, axis=0)


def _slopes(learner: Learner, members: Sequence[Trained], features: np.ndarray) -> np.ndarray:
    """(features, width): what one more of each feature adds to the mean logits. For a probe that is its weights."""
    steps = features + np.eye(len(features) + 1, len(features), dtype=np.float32)
    logits = np.mean([_predict(learner, member, steps) for member in members], axis=0)
    return logits[:-1] - logits[-1]


def _predict(learner: Learner, member: Trained, features: np.ndarray) -> np.ndarray:
    return learner.predict(member, features, np.arange(len(features)), False)
