"""Prepares what the fits read: the decoded images and the starting weights."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from PIL import Image

from cvrunner.audit.duplicates import Look
from cvrunner.cluster.files import SharedFile
from cvrunner.cohort.listing import ROLES, Reading
from cvrunner.cohort.pixels import cohort_bit_depth, decode, decode_all
from cvrunner.cohort.reader import read_cohort
from cvrunner.cohort.sheets import column_name
from cvrunner.cohort.table import Cohort, naturally_sorted, patients_of
from cvrunner.config import Config
from cvrunner.errors import InputError, counted, some
from cvrunner.fingerprint import fingerprint
from cvrunner.run_folder import RunFolder
from cvrunner.training.backbones import Source, fetch
from cvrunner.training.recipe import Backbone
from cvrunner.training.store import ImageStore, Shrunk, StoreIndex, shrink, write_store

THUMBNAIL = (360, 360)


@dataclass(frozen=True)
class Pixels:
    looks: list[Look]
    bit_depth: int
    store: SharedFile
    index: StoreIndex

    def open(self) -> ImageStore:
        return ImageStore(self.store.path, self.index)


def reading_of(config: Config) -> Reading:
    columns = {role: column_name(name) for role in ROLES if (name := getattr(config, f"{role}_column"))}
    return Reading(columns, config.image_root, column_name(config.group_by), config.positive)


def cohort_of(config: Config, out: Path, table: pd.DataFrame | None = None) -> Cohort:
    """`table` stands in for the config's `data`."""
    if table is not None:
        return read_cohort(table, reading_of(config))
    if config.data is None:
        raise InputError("Say where the images are: --data PATH, `data:` in the config, or CVRUNNER_DATA.")
    if out.resolve().is_relative_to(config.data.resolve()):
        raise InputError(f"--out {out} lies inside the data folder, which is never written to.")
    return read_cohort(config.data, reading_of(config))


def look_at_images(cohort: Cohort) -> list[Look]:
    """Decodes every image, and keeps no pixels."""
    return list(decode_all(cohort.paths, cohort_bit_depth(cohort.paths), Look.of))


def store_images(cohort: Cohort, config: Config, folder: RunFolder, run_depth: int | None = None) -> Pixels:
    """`run_depth` is the bit depth of the run that is to score these images."""
    paths, looks = cohort.paths, []
    bit_depth = cohort_bit_depth(paths)
    if run_depth and bit_depth > run_depth:
        raise InputError(f"These images use {bit_depth} bits, but the run's use {run_depth}. Scale them to match.")
    bit_depth = run_depth or bit_depth
    shape = config.image_size, config.least_crop_area

    def shrunk() -> Iterator[Shrunk]:
        for look, image in decode_all(paths, bit_depth, lambda whole: (Look.of(whole), shrink(whole, *shape))):
            looks.append(look)
            yield image

    file_name = f"images-{fingerprint(shape)}"
    with folder.inputs.writing(file_name) as file:
        index = write_store(file, shrunk())
    name = f"images-{fingerprint([look.pixel_hash for look in looks], shape)}"
    return Pixels(looks, bit_depth, SharedFile(name, folder.inputs.path(file_name)), index)


def weights_file(backbone: Backbone, folder: RunFolder) -> SharedFile:
    name = f"weights-{backbone.digest}.safetensors"
    return SharedFile(name, folder.inputs.path(name))


def store_backbones(sources: list[Source], config: Config, folder: RunFolder) -> dict[str, Backbone]:
    backbones = {}
    for source in sources:
        backbones[source.name], weights = fetch(source, config.image_size, config.pretrained, config.seed)
        folder.inputs.write(weights_file(backbones[source.name], folder).name, weights)
    return backbones


def keep_frozen_backbones(backbones: Iterable[Backbone], config: Config, folder: RunFolder) -> None:
    """A probe is nothing without its backbone, and the machine that predicts may have no model hub."""
    for backbone in backbones if config.frozen and config.keep_weights != "none" else []:
        if not folder.has_backbone(backbone.digest):
            folder.save_backbone(backbone.digest, weights_file(backbone, folder).path.read_bytes())


def example_names(cohort: Cohort, folder: RunFolder) -> list[str]:
    return [folder.example(label, n) for label in (0, 1) for n in range(cohort.images["magnification"].nunique())]


def store_examples(cohort: Cohort, bit_depth: int, wanted: bool, folder: RunFolder) -> None:
    """The first image of each class and magnification."""
    (folder.store / "examples").clear()
    if not wanted:
        return
    magnifications = naturally_sorted(cohort.images["magnification"])
    for row in cohort.images.drop_duplicates(["label", "magnification"]).itertuples():
        picture, buffer = decode(cohort.root / row.image, bit_depth), io.BytesIO()
        picture.thumbnail(THUMBNAIL, Image.Resampling.LANCZOS)
        picture.save(buffer, "JPEG", quality=85)
        folder.store.write(folder.example(row.label, magnifications.index(row.magnification)), buffer.getvalue())


def require_same_cohort(images: pd.DataFrame, folder: RunFolder) -> list[str]:
    """The same cohort has the same patients and labels, and mostly the same pixels. Returns a note on any change."""
    stored = folder.images()
    if stored is None or not folder.record():
        return []
    old, new = ({*zip(each["patient"], each["label"], strict=True)} for each in map(patients_of, (stored, images)))
    changed = int((~images["pixel_hash"].isin(stored["pixel_hash"])).sum())
    if old != new:
        reason = f"these patients are new, missing or relabelled: {some(sorted({who for who, _ in old ^ new}), 5)}"
    elif 2 * changed > len(images):
        reason = f"{changed:,} of the {len(images):,} images have other pixels"
    else:
        return [f"{counted(changed, 'image')} changed since the last command in this folder."] if changed else []
    raise InputError(f"{folder.path} holds a run on a different cohort: {reason}. Choose another --out.")
