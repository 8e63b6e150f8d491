"""Finds a run's own bags, images and slides again. A file that has changed since is refused."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from cvrunner.cohort.cohort import bag_hash_column
from cvrunner.core.errors import InputError
from cvrunner.runs.record import RunRecord
from cvrunner.slides.feature_files import slide_of
from cvrunner.slides.slide import Slide
from cvrunner.slides.slide_list import find_slide
from cvrunner.sources.bags.bag_file import TilePlaces, read_bag
from cvrunner.sources.bags.bag_folder import BagFolder, slide_name
from cvrunner.sources.bags.bag_manifest import bag_hash
from cvrunner.sources.decoding import decode, pixel_hash
from cvrunner.sources.slice_names import file_of

OVERVIEW_SIDE = 2048


def original_bag(record: RunRecord, arm: str, row: pd.Series, moved_to: Path | None) -> tuple[Path, np.ndarray]:
    root = moved_to or record.settings_of(arm).features
    assert root
    for name in (found := BagFolder(root).find(row["image"])):
        if bag_hash(bag := read_bag(root / name)) == row[bag_hash_column(arm)]:
            return root / name, bag
    fault = f"{root / found[0]} is not the bag that the run scored" if found else f"{root} has no bag of {row['image']}"
    raise InputError(f"{fault}. Name the folder of {arm} with --features.")


def original_picture(record: RunRecord, row: pd.Series, moved_to: Path | None) -> Image.Image:
    path = (moved_to or _image_root(record)) / row["image"]
    if not file_of(path).is_file():
        raise InputError(f"There is no file {path}. Name the folder of the images with --image-root.")
    if pixel_hash(picture := decode(path, record.scale)) != row["pixel_hash"]:
        raise InputError(f"{path} is not the image that the run scored. See --image-root.")
    return picture


def slide_overview(
    record: RunRecord, bag: Path, cell: str, places: TilePlaces, slides: Path | None
) -> tuple[Image.Image, tuple[float, float]]:
    """The slide made small, and its size in the unit of `places`. An InputError says why there is none."""
    root = slides or _image_root(record)
    path = slide_of(bag) if bag.suffix == ".h5" and not slides else None
    if not (path := path or find_slide(root, cell) or find_slide(root, slide_name(cell))):
        raise InputError(f"{root} has no slide {slide_name(cell)}. See --slides.")
    with Slide(path) as slide:
        if not (scale := slide.mpp if places.unit == "µm" else 1):
            raise InputError(f"{path} states no scale, and the coordinates are in µm.")
        size = slide.size[0] * scale, slide.size[1] * scale
        if (places.corners > size).any():
            raise InputError(f"Some tiles lie outside {path}, so the bag is not of that slide.")
        return slide.overview(OVERVIEW_SIDE), size


def _image_root(record: RunRecord) -> Path:
    data = record.config.data or Path()
    return record.config.image_root or (data if data.is_dir() else data.parent)
