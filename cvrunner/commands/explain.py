"""`cvrunner explain`: draws where the members that held a patient out looked."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.formats import as_csv
from cvrunner.core.phrases import counted, nearest, truncated_list
from cvrunner.core.progress import Progress
from cvrunner.engine.explanation import Crop, explain_bag, explain_images, folds_holding_out
from cvrunner.engine.originals import original_bag, original_picture, slide_overview
from cvrunner.models.fit import Trained
from cvrunner.models.learners import learner_named
from cvrunner.plan.arms import pixel_shape
from cvrunner.report.figures.lettering import Lettering
from cvrunner.report.figures.style import styled
from cvrunner.report.figures.where_it_looked import (
    DPI,
    Backdrop,
    attention_heat,
    draw_instances,
    draw_map,
    draw_tiles,
    evidence_heat,
)
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.ownership import output_store
from cvrunner.runs.stored import StoredRun, read_run
from cvrunner.sources.bags.bag_file import read_places

LONGEST_SIDE, IMAGES_AT_ONCE = 1024, 32


@dataclass(frozen=True)
class ExplainOptions:
    """The flags of the same names explain these."""

    patient: str
    arm: str | None = None
    of_class: str | None = None
    image: str = ""
    slides: Path | None = None
    features: Path | None = None
    image_root: Path | None = None
    trust_remote_code: bool = False


@dataclass(frozen=True)
class ExplainedImage:
    """One image or bag."""

    row: pd.Series  # of the run's images
    title: str
    label: int  # of the class that is drawn
    class_name: str


def explain(path: Path, options: ExplainOptions, out: Path, progress: Progress) -> None:
    run = read_run(folder := RunFolder(path))
    record, arm = run.record, _arm(run, options.arm)
    folds = folds_holding_out(run, folder, options.patient, arm)
    subjects = _subjects(run, options, arm, [(fold.repeat, fold.fold) for fold in folds], words := Lettering())
    store = output_store(out) / _file_name(options.patient) / _file_name(arm)
    stems = [_file_name(subject.row["image"]) for subject in subjects]
    store.require_free(f"{stem}.{suffix}" for stem in stems for suffix in ("png", "csv"))

    backbone = record.backbones[arm].trusted() if options.trust_remote_code else record.backbones[arm]
    keys = [member[arm] for fold in folds for member in fold.fits]
    members = [Trained(backbone, "fp32", record.target, folder.weights(key)) for key in keys]
    progress.say(f"Explaining {arm} with {counted(len(members), 'member')} that held patient {options.patient} out.")
    drawn: Iterator[tuple[Figure, pd.DataFrame]]
    if record.arms[arm].bags:
        drawn = (_of_bag(run, arm, members, subject, options, progress) for subject in subjects)
    else:
        drawn = _of_images(run, folder, arm, members, subjects, options)
    with styled():
        for stem, (figure, table) in zip(stems, drawn, strict=True):
            words.set_fonts(figure)
            figure.savefig(png := io.BytesIO(), format="png", dpi=DPI)
            store.write_all({f"{stem}.png": png.getvalue(), f"{stem}.csv": as_csv(table)})
            progress.say(f"Wrote {store.path(f'{stem}.png')}")


def _arm(run: StoredRun, name: str | None) -> str:
    if not (arms := list(run.record.backbones)):
        raise InputError("No arm of this run reads images or bags, so there is nothing to draw.")
    if name and name not in arms:
        raise InputError(f"--arm: the arms that read images or bags are {truncated_list(arms)}, not '{name}'.")
    return name or (run.record.primary if run.record.primary in arms else arms[0])


def _subjects(
    run: StoredRun, options: ExplainOptions, arm: str, folds: list[tuple[int, int]], words: Lettering
) -> list[ExplainedImage]:
    target, own = run.record.target, run.images[run.images["patient"] == options.patient]
    if options.of_class and options.of_class not in target.classes:
        raise InputError(f"--class: there is no '{options.of_class}'. {nearest(options.of_class, target.classes)}")
    if (rows := own[own["image"].str.contains(options.image, regex=False)]).empty:
        raise InputError(
            f"--image: '{options.image}' is in none of the patient's names: {truncated_list(own['image'])}."
        )
    predicted = run.image_predictions
    predicted = predicted[predicted["image"].isin(rows.index) & (predicted["backbone"] == arm)]
    predicted = predicted[predicted.set_index(["repeat", "fold"]).index.isin(folds)]
    subjects = []
    for name, copies in rows.groupby("image"):  # an image may show several units
        p = target.of_each_class(target.values(predicted[predicted["image"] == copies.index[0]], "probability")).mean(0)
        usual = 1 if target.is_binary else int(p.argmax())
        label = target.classes.index(options.of_class) if options.of_class else usual
        drawn = words.text(target.classes[label])
        truth = truncated_list(words.text(target.classes[each]) for each in copies["label"].unique())
        title = (
            f"Patient {words.text(options.patient)}: {words.text(name, 60)}\n"
            f"Label: {truth}. Held-out probability of {drawn} by {words.text(arm)}: {p[label]:.2f}"
        )
        subjects.append(ExplainedImage(copies.iloc[0], title, label, drawn))
    return subjects


def _for_class(logits: np.ndarray, label: int) -> np.ndarray:
    """From (width, ...): against the other class, or against the mean of all."""
    return (2 * label - 1) * logits[0] if len(logits) == 1 else logits[label] - logits.mean(axis=0)


def _of_bag(
    run: StoredRun,
    arm: str,
    members: list[Trained],
    subject: ExplainedImage,
    options: ExplainOptions,
    progress: Progress,
) -> tuple[Figure, pd.DataFrame]:
    path, bag = original_bag(run.record, arm, subject.row, options.features)
    instances = explain_bag(learner_named(run.record.arms[arm].learner), members, bag)
    table = pd.DataFrame({"instance": range(len(bag))})
    heats = [evidence_heat(_for_class(instances.logits.T, subject.label), subject.class_name)]
    if places := read_places(path, len(bag)):
        table[["x", "y"]] = places.corners
    if instances.attention is not None:
        table["attention"] = instances.attention
        heats.insert(0, attention_heat(instances.attention))
    table["evidence"] = heats[-1].values
    if not places:
        progress.say(f"Note: {path} has no coordinates, so its instances are drawn in a row.")
        return draw_instances(subject.title, heats), table
    try:
        slide = Backdrop(*slide_overview(run.record, path, subject.row["image"], places, options.slides))
    except InputError as error:
        slide = None
        progress.say(f"Note: the tiles are drawn without their slide. {error}")
    return draw_tiles(subject.title, heats, places.corners, places.side, slide), table


def _of_images(
    run: StoredRun,
    folder: RunFolder,
    arm: str,
    members: list[Trained],
    subjects: list[ExplainedImage],
    options: ExplainOptions,
) -> Iterator[tuple[Figure, pd.DataFrame]]:
    record, backbone, frozen_weights = run.record, members[0].backbone, None
    learner = learner_named(record.arms[arm].learner)
    if record.arms[arm].frozen:
        if not folder.has_backbone(backbone.digest):
            raise InputError(f"{folder.path} lacks the weights of {arm}. Repeat the run's command.")
        frozen_weights = folder.backbone(backbone.digest)
    for start in range(0, len(subjects), IMAGES_AT_ONCE):
        batch, crops, backdrops = subjects[start : start + IMAGES_AT_ONCE], [], []
        for subject in batch:
            picture = original_picture(record, subject.row, options.image_root)
            crops.append(Crop.of(picture, *pixel_shape(record.settings_of(arm), record.arms[arm].frozen)))
            backdrops.append(Backdrop(picture, picture.size))
            picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        maps = explain_images(learner, members, frozen_weights, crops)
        for subject, crop, backdrop, own in zip(batch, crops, backdrops, maps, strict=True):
            heat = evidence_heat(_for_class(own, subject.label), subject.class_name)
            yield draw_map(subject.title, heat, crop.extent, backdrop), _map_table(heat.values, crop)


def _map_table(evidence: np.ndarray, crop: Crop) -> pd.DataFrame:
    """x and y are each place's top left, as a tile's are."""
    (left, right, bottom, top), side = crop.extent, len(evidence)
    x, y = np.meshgrid(np.linspace(left, right, side, endpoint=False), np.linspace(top, bottom, side, endpoint=False))
    return pd.DataFrame({"x": x.ravel().round(1), "y": y.ravel().round(1), "evidence": evidence.ravel()})


def _file_name(text: str) -> str:
    """The text itself where any system can take it. Otherwise its end, and a mark that keeps two texts apart."""
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", text)[-100:].strip(".")
    return text if plain == text else f"{plain}-{fingerprint(text)[:6]}"
