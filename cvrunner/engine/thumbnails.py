"""The example images that a run keeps for its report: the first of each class and magnification."""

import io
from pathlib import Path

from PIL import Image

from cvrunner.cohort.cohort import Cohort
from cvrunner.core.natural_order import naturally_sorted
from cvrunner.engine.intake import Intake
from cvrunner.runs.folder import RunFolder, example_name
from cvrunner.sources.decoding import decode

THUMBNAIL = (360, 360)


def thumbnail_names(cohort: Cohort) -> list[str]:
    return [f"examples/{name}" for name in _first_images(cohort)]


def keep_thumbnails(intake: Intake, folder: RunFolder) -> None:
    """Those of a cohort that did not have to be decoded are still right."""
    wanted = _first_images(intake.cohort)
    if not intake.decoded and all(map(folder.examples.exists, wanted)):
        return
    folder.examples.clear()
    for name, path in wanted.items():
        picture, buffer = decode(path, intake.scale), io.BytesIO()
        picture.thumbnail(THUMBNAIL, Image.Resampling.LANCZOS)
        picture.save(buffer, "JPEG", quality=85)
        folder.examples.write(name, buffer.getvalue())


def _first_images(cohort: Cohort) -> dict[str, Path]:
    magnifications = naturally_sorted(cohort.images["magnification"])
    return {
        example_name(row.label, magnifications.index(row.magnification)): cohort.root / row.image
        for row in cohort.images.drop_duplicates(["label", "magnification"]).itertuples()
    }
