"""Prepares what the fits read: the decoded images and the starting weights."""

import io
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd
from PIL import Image

from cvrunner.cluster.files import SharedFile
from cvrunner.cohort.pixels import cohort_bit_depth, decode, decode_all, pixel_hash
from cvrunner.cohort.table import Cohort, ordered_magnifications, patients_of
from cvrunner.config import Config
from cvrunner.errors import InputError, counted, some
from cvrunner.files import atomic, write
from cvrunner.fingerprint import fingerprint
from cvrunner.run_folder import RunFolder
from cvrunner.training.backbones import Source, fetch
from cvrunner.training.recipe import Backbone
from cvrunner.training.store import Shrunk, StoreIndex, shrink, write_store

THUMBNAIL = (360, 360)


@dataclass(frozen=True)
class Pixels:
    images: pd.DataFrame  # the cohort's table, with pixel_hash
    bit_depth: int
    store: SharedFile
    index: StoreIndex


def check_images(cohort: Cohort) -> pd.DataFrame:
    """Decodes every image and keeps only its hash."""
    paths = [cohort.root / name for name in cohort.images["image"]]
    return cohort.images.assign(pixel_hash=list(decode_all(paths, cohort_bit_depth(paths), pixel_hash)))


def store_images(cohort: Cohort, config: Config, folder: RunFolder) -> Pixels:
    paths = [cohort.root / name for name in cohort.images["image"]]
    bit_depth, hashes = cohort_bit_depth(paths), []
    shape = config.image_size, 1 if config.frozen else config.min_crop_area

    def shrunk() -> Iterator[Shrunk]:
        for digest, image in decode_all(paths, bit_depth, lambda whole: (pixel_hash(whole), shrink(whole, *shape))):
            hashes.append(digest)
            yield image

    with atomic(folder.inputs / "images") as file:
        index = write_store(file, shrunk())
    path = (folder.inputs / "images").rename(folder.inputs / f"images-{fingerprint(hashes, shape)}")
    return Pixels(cohort.images.assign(pixel_hash=hashes), bit_depth, SharedFile(path.name, path), index)


def weights_file(backbone: Backbone, folder: RunFolder) -> SharedFile:
    name = f"weights-{backbone.digest}.safetensors"
    return SharedFile(name, folder.inputs / name)


def store_backbones(sources: list[Source], config: Config, folder: RunFolder) -> dict[str, Backbone]:
    backbones = {}
    for source in sources:
        backbones[source.name], weights = fetch(source, config.image_size, config.pretrained, config.seed)
        write(weights_file(backbones[source.name], folder).path, weights)
    return backbones


def store_examples(cohort: Cohort, bit_depth: int, wanted: bool, folder: RunFolder) -> None:
    """The first image of each class and magnification."""
    shutil.rmtree(folder.examples, ignore_errors=True)
    if not wanted:
        return
    magnifications = ordered_magnifications(cohort.images["magnification"])
    for row in cohort.images.drop_duplicates(["label", "magnification"]).itertuples():
        picture, buffer = decode(cohort.root / row.image, bit_depth), io.BytesIO()
        picture.thumbnail(THUMBNAIL, Image.Resampling.LANCZOS)
        picture.save(buffer, "JPEG", quality=85)
        write(folder.example(row.label, magnifications.index(row.magnification)), buffer.getvalue())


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
