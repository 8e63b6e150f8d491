"""The images that a run keeps for its report: the first of each class and magnification, and its worst errors."""

import io
from pathlib import Path

from PIL import Image

from cvrunner.cohort.cohort import Cohort
from cvrunner.core.phrases import naturally_sorted
from cvrunner.core.units import unit_columns
from cvrunner.evaluation.predictions import model_ids_in, model_rows
from cvrunner.inputs.intake import Intake
from cvrunner.runs.folder import ERROR_NAME, RunFolder, error_name, example_name
from cvrunner.runs.stored import StoredRun
from cvrunner.sources.decoding import decode
from cvrunner.sources.scaling import IntensityScale

THUMBNAIL = (360, 360)
MOST_ERRORS = 8


def thumbnail_names(cohort: Cohort, folder: RunFolder) -> list[str]:
    """Returns the files that may be written. The errors are not yet known, so any file named like one counts."""
    errors = filter(ERROR_NAME.fullmatch, folder.examples.names())
    return [f"examples/{name}" for name in (*_first_images(cohort), *errors)]


def keep_thumbnails(intake: Intake, folder: RunFolder) -> None:
    """Writes the example images, unless the cohort is unchanged and the folder has them."""
    wanted = _first_images(intake.cohort)
    if intake.is_recalled and all(map(folder.examples.exists, wanted)):
        return
    folder.examples.clear()
    for name, path in wanted.items():
        folder.examples.write(name, _thumbnail(path, intake.scale))


def keep_errors(run: StoredRun, cohort: Cohort, folder: RunFolder) -> None:
    wanted = {
        error_name(rank, row): cohort.root / run.images["image"][row] for rank, row in enumerate(worst_images(run))
    }
    folder.examples.remove(
        *(name for name in folder.examples.names() if name.startswith("errors/") and name not in wanted)
    )
    for name, path in wanted.items():
        if not folder.examples.exists(name):
            folder.examples.write(name, _thumbnail(path, run.record.scale))


def worst_images(run: StoredRun) -> list[int]:
    """Returns the most misleading image of each unit that the primary model gets most confidently wrong."""
    target, ids, names = run.record.target, unit_columns(run.images), run.record.target.column_names("probability")
    held_out = run.patients("test")
    own = model_rows(held_out, run.record.primary_model(model_ids_in(held_out)))
    # Without decisions to be right or wrong, any error may be among the worst.
    own = own.assign(wrong=own["decision"] != own["label"] if target.predicts_classes else True)
    units = own.groupby([*ids, "label"])[[*names, "wrong"]].mean().reset_index()
    units["error"] = target.error_sizes(units["label"].to_numpy(), target.values(units, "probability"))
    wrong = units[units["wrong"] > 0.5].nlargest(MOST_ERRORS, "error")

    scored = run.image_predictions.query("role == 'test'")
    scored = scored.merge(run.temperatures.query("rank == 'primary'")[["repeat", "fold", "backbone"]])
    images = scored.groupby("image")[names].mean().join(run.images[[*ids, "label"]])
    images["error"] = target.error_sizes(images["label"].to_numpy(), target.values(images, "probability"))
    worst = images.groupby(ids)["error"].idxmax().to_frame("row")
    return wrong.join(worst, on=ids)["row"].tolist()


def _thumbnail(path: Path, scale: IntensityScale) -> bytes:
    picture, buffer = decode(path, scale), io.BytesIO()
    picture.thumbnail(THUMBNAIL, Image.Resampling.LANCZOS)
    picture.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


def _first_images(cohort: Cohort) -> dict[str, Path]:
    magnifications = naturally_sorted(cohort.images["magnification"])
    images = cohort.images.assign(label=cohort.target.class_of(cohort.images["label"].to_numpy()))
    return {
        example_name(row.label, magnifications.index(row.magnification)): cohort.root / row.image
        for row in images.drop_duplicates(["label", "magnification"]).itertuples()
        if cohort.has_image_files
    }
