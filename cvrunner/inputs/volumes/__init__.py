"""Scans as volumes. Each arm takes its own region, windows and channels of the same rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from cvrunner.backbones.backbone import VOLUMETRIC_ENCODER, Backbone
from cvrunner.cohort.cohort import Cohort
from cvrunner.cohort.scans import sequences_of
from cvrunner.config.training import Training
from cvrunner.config.volumes import VOLUME_KEYS
from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.phrases import counted
from cvrunner.core.slices import ShownSlice
from cvrunner.inputs.backbone_input import BackboneInput
from cvrunner.inputs.interface import Explanation, GraphInput, InputText, Manifest, Originals
from cvrunner.inputs.volumes.preparation import DEFAULT_SIZE, Preparation
from cvrunner.inputs.volumes.store import CohortScans
from cvrunner.inputs.volumes.summary import manifest_of
from cvrunner.inputs.volumes.views import LargestSlice
from cvrunner.inputs.workspace import Workspace
from cvrunner.models.dataset import Form, InputSpec, SharedDataset
from cvrunner.models.fit import FitJob, FittedModel
from cvrunner.models.interface import Attribution, Learner, Model

if TYPE_CHECKING:
    from cvrunner.models.profiling import Workload

NETWORK_KEYS = ("pretrained", "model_arguments", "pooling", "normalisation", "trust_remote_code", "precision")
AUGMENTATION_KEYS = (
    *("min_crop_area", "rotation_degrees", "colour_jitter", "augmentation_strength"),
    *("flip_probability", "horizontal_flip", "vertical_flip"),
)
# These are read only by a 2-D backbone, and only by a 3-D one.
OF_SLICES, OF_VOLUMES = ("slices", "plane", "image_size", "runtime"), ("size",)
SHEET_SIDE = 256  # pixels


def is_volumetric(backbone: str | None) -> bool:
    return bool(backbone and backbone.lower().startswith(f"{VOLUMETRIC_ENCODER}:"))


def names_a_volume(settings: Training, backbone: str | None, learner: Learner | None = None) -> bool:
    """Returns whether an arm's settings have a meaning only for scans."""
    if backbone and learner and learner.form == "bags":  # a backbone gives bags only of a scan's slices
        return True
    keys = (*VOLUME_KEYS, "mask_column", "sequence_column", "point_columns")
    return is_volumetric(backbone) or any(getattr(settings, key, None) not in (None, []) for key in keys)


class Scans(BackboneInput):
    """A whole network trains on each scan: a 3-D one on its volume, or a 2-D one on a few of its slices."""

    name = "scans"
    form: ClassVar[Form] = "images"
    noun = "scan"
    given_as = how_to_give = "a backbone"
    default_learner = "finetune"
    default_slices: ClassVar[str] = "largest"
    uses: ClassVar[tuple[str, ...]] = (
        *(*NETWORK_KEYS, *VOLUME_KEYS, "image_size", *AUGMENTATION_KEYS),
        *("compile", "cudnn_benchmark", "pack_gpus", "gradient_accumulation"),
    )
    # A small cohort gives few steps, and a patient's left is not their right.
    defaults = {"batch_size": 8, "schedule": "cosine", "flip_probability": 0.0, "min_crop_area": 0.9}
    reads_scans = trains_backbone = True

    preparation: Preparation

    def __init__(self, arm: str | None, settings: Training, backbone: str | None = None) -> None:
        super().__init__(arm, settings, backbone)
        self._sequences: list[str] = []
        if backbone:
            self._settle(self.choice.encoder == VOLUMETRIC_ENCODER)

    def _settle(self, is_volume: bool) -> None:
        """Fills in the settings that follow from the table's columns and from the backbone, and checks them."""
        settings: Any = self.settings  # which are the arm's whole config
        has = {"mask": settings.mask_column, "point": settings.point_columns, "none": True}
        self._is_volume, self._focus = is_volume, next(name for name in has if has[name])
        if not has[crop := settings.crop or self._focus]:
            needed = "mask_column" if crop == "mask" else "point_columns"
            raise InputError(f"The arm {self.arm} has `crop: {crop}`, which needs `{needed}`.")
        self._focus = self._focus if crop == "none" else crop
        update = {"crop": crop, "window": settings.window or (settings.intensity and settings.intensity.window)}
        if is_volume:
            update |= self._settled_for_a_volume()
        else:
            update |= {
                "slices": settings.slices or self.default_slices,
                "plane": settings.plane or settings.orientation,
            }
            if update["slices"] != "all" and self._focus == "none":
                raise InputError(
                    f"The arm {self.arm} takes the slice through a mask, so it needs `mask_column` or `point_columns`. "
                    "`learner: mil` takes every slice."
                )
            if update["slices"] == "all" and self.trains_backbone:
                raise InputError(f"The arm {self.arm} cannot fine-tune on `slices: all`. Give it `learner: mil`.")
        self.settings = settings.model_copy(update=update)

    def _settled_for_a_volume(self) -> dict[str, Any]:
        settings, has_file = self.settings, bool(self.choice.file)
        if self.form == "bags":
            raise InputError(f"The arm {self.arm} pools slices, so it needs a 2-D backbone, such as resnet18.a1_in1k.")
        if settings.pretrained and "pretrained" in settings.model_fields_set and not has_file:
            raise InputError(
                f"The arm {self.arm}: a 3-D network is pretrained only by a file, as in monai:{self.choice.model}=FILE."
            )
        # Random weights need a higher rate than pretrained ones.
        rate = {} if has_file or "learning_rate" in settings.model_fields_set else {"learning_rate": 1e-3}
        return {"pretrained": has_file, "size": settings.size or DEFAULT_SIZE} | (rate if self.trains_backbone else {})

    @property
    def keys_read(self) -> set[str]:
        idle = {*OF_SLICES} if self._is_volume else {*OF_VOLUMES}
        idle |= {"plane"} if self.settings.slices == "three_planes" else set()
        idle |= (
            {"crop_margin"} if self.settings.crop == "none" or (self._is_volume and self.settings.spacing) else set()
        )
        return set(self.uses) - idle

    def _prepare_for(self, images: pd.DataFrame) -> None:
        self._sequences = self._sequences or sequences_of(images)
        self.preparation = Preparation.of(self.settings, self._sequences, self._is_volume, self._focus)

    def fetch(self, workspace: Workspace, download: bool = True) -> None:
        self._prepare_for(workspace.cohort.images)
        if not self._is_volume and self.trains_backbone and len(self.preparation.channels) > 3:
            raise InputError(f"The arm {self.arm} can fine-tune a 2-D network on 3 channels at most. Freeze it.")
        super().fetch(workspace, download)

    def _fetched(self, pretrained: bool, seed: int) -> tuple[Backbone, bytes]:
        from cvrunner.backbones.networks import fetch, fetch_volumetric

        if not self._is_volume:
            return fetch(self.choice, self.settings.image_size, pretrained, seed, "whole")
        view = self.preparation.view
        return fetch_volumetric(self.choice, (len(self.preparation.channels), view.count or 1, *view.slice_shape), seed)

    def announce(self, workspace: Workspace, keep: bool) -> None:
        self._prepare_for(workspace.cohort.images)
        CohortScans.of(workspace).expect(self.preparation, keep)

    def index(self, workspace: Workspace) -> Manifest:
        self.announce(workspace, keep=False)
        self._scans = CohortScans.of(workspace)
        summaries = self._scans.summaries(self.preparation)
        self._hashes = pd.Series([each.content_hash for each in summaries], dtype="str")
        return manifest_of(summaries, workspace.cohort.images["image"], self.arm)

    def content_hashes(self, images: pd.DataFrame, rows: np.ndarray) -> pd.Series:
        return self._hashes.iloc[rows].reset_index(drop=True)

    def sort_key(self, images: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
        return self._hashes.to_numpy()[rows]

    def masked_slices(self, cohort: Cohort) -> Iterator[ShownSlice] | None:
        from cvrunner.inputs.volumes.explaining import shown_slices

        if not self.preparation.uses_mask:
            return None
        view = LargestSlice(None, SHEET_SIDE, self.settings.plane or "axial")
        whole = replace(self.preparation, view=view, crop="none", focus="mask")
        return (shown_slices(whole, row, None, cohort.root)[1][0] for _, row in cohort.images.iterrows())

    def provenance(self) -> dict[str, Any]:
        how = self.preparation
        return {"sequences": how.sequences, "focus": how.focus, "mask": how.uses_mask, "point": how.uses_point}

    def key(self, precision: str) -> str:
        return fingerprint(self.backbone.key(precision), self.preparation.key)

    @property
    def _mean_slices(self) -> float:
        return float(self._scans.index(self.preparation).counts.mean())

    @property
    def spec(self) -> InputSpec:
        return InputSpec(backbone=self.backbone, planes=0 if self._is_volume else self.preparation.view.count or 0)

    def working_copy(self, rows: int) -> tuple[str, int]:
        index = self._scans.index(self.preparation)
        return f"scans {self.preparation.key}", int(index.counts.sum()) * index.slice_bytes

    def workload(self, learner: Learner, job: FitJob) -> "Workload | None":
        from cvrunner.inputs.volumes.dataset import synthetic_scans
        from cvrunner.models.profiling import Workload

        make_data = partial(synthetic_scans, self.preparation.view, len(self.preparation.channels), self.backbone)
        return Workload(learner, job, make_data) if isinstance(learner, Model) else None

    def share(self, workspace: Workspace, precision: str) -> SharedDataset:
        from cvrunner.inputs.volumes.dataset import ScanDataset

        how = self.preparation
        files = (self._scans.file(how), self.weights) if self.weights else (self._scans.file(how),)
        return SharedDataset(partial(ScanDataset.open, self._scans.index(how), how.view, self.backbone), files)

    def describe(self, learner: Learner, precision: str) -> InputText:
        how, network = self.preparation, self.backbone
        height, width = how.view.slice_shape
        size = f"{width} × {height} × {how.view.count} voxels" if self._is_volume else f"{width} × {height} pixels"
        colours = [] if self._is_volume or len(how.channels) == 1 else ["Up to three channels made one colour picture."]
        planes = ["The network's outputs for the planes were averaged."] if self.spec.planes > 1 else []
        mean, std = self._normalisation_in_words
        return InputText(
            model=f"the {'3-D ' * self._is_volume}network {network.architecture}, {self._learnt(learner)}",
            source=self._source_in_words(precision),
            preparation=[
                *how.describe(),
                *colours,
                f"Values from 0 to 1 were normalised by a mean of {mean} and a standard deviation of {std}.",
            ],
            training=[*planes, self._augmentation_in_words] if self.trains_backbone else [],
            size=f"{size}, {counted(len(how.channels), 'channel')}",
            normalisation=f"mean {mean}; SD {std}",
        )

    def _learnt(self, learner: Learner) -> str:
        is_pretrained = self.settings.pretrained or self.backbone.from_file
        return f"{learner.description} on these data" if is_pretrained else "trained from scratch"

    @property
    def _augmentation_in_words(self) -> str:
        settings, side = self.settings, self.settings.min_crop_area**0.5
        flips = zip(
            ("left and right", "front and back") if self._is_volume else ("sideways", "up and down"),
            settings.flips,
            strict=True,
        )
        mirrored = [f"{name} (probability {chance:g})" for name, chance in flips if chance]
        strength = settings.stated("augmentation_strength")
        return (
            f"Augmentation was a rotation of up to {settings.rotation_degrees:g}°, a zoom from {side:.2f} to "
            f"{1 / side:.2f}, a shift, and contrast and brightness ±{settings.colour_jitter:g}"
            f"{'' if strength == '1' else f', scaled by a strength ({strength})'}; "
            + (f"scans were mirrored {' and '.join(mirrored)}." if mirrored else "nothing was mirrored.")
        )

    def restore(self, provenance: dict[str, Any], backbone: Backbone | None, kept_weights: Path) -> None:
        super().restore(provenance, backbone, kept_weights)
        self._sequences, self._focus = provenance["sequences"], provenance["focus"]
        self._is_volume = self.backbone.is_volumetric
        self._prepare_for(pd.DataFrame())

    def graph_input(self) -> GraphInput:
        from cvrunner.inputs.volumes.graph import whole_scans

        return whole_scans(self.preparation, self.backbone, None)

    def explain(
        self, rows: pd.DataFrame, learner: Learner, members: Sequence[FittedModel], originals: Originals
    ) -> Iterator[Explanation]:
        from cvrunner.inputs.volumes.explaining import shown_slices

        for _, row in rows.iterrows():
            values, slices = shown_slices(self.preparation, row, f"content_hash:{self.arm}", originals.image_root)
            yield Explanation(self._attribute(values, learner, members), slices=slices)

    def _attribute(self, values: np.ndarray, learner: Learner, members: Sequence[FittedModel]) -> Attribution:
        from cvrunner.inputs.volumes.explaining import integrated_gradients

        return integrated_gradients(self.graph_input(), values, learner, members)
