"""`cvrunner explain`: draws where the members that held a patient out looked."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cvrunner.core.errors import InputError
from cvrunner.core.formats import as_csv
from cvrunner.core.paths import file_name
from cvrunner.core.phrases import counted, did_you_mean, truncated_list
from cvrunner.core.progress import Progress
from cvrunner.inputs.interface import Explanation, Originals
from cvrunner.report.figures.attribution_maps import (
    DPI,
    GALLERY_TILES,
    Background,
    attention_heatmap,
    draw_gallery,
    draw_instances,
    draw_map,
    draw_tiles,
    evidence_heatmap,
)
from cvrunner.report.figures.labeller import Labeller
from cvrunner.report.figures.style import styled
from cvrunner.runs.arms import has_frozen_weights, restore_arm
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.ownership import output_store
from cvrunner.runs.record import FoldRecord, RunRecord
from cvrunner.runs.stored import StoredRun, read_run
from cvrunner.targets.interface import Target

GALLERY = ".tiles.png"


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
    """This is one row of the run, with the class whose evidence is drawn."""

    row: pd.Series
    title: str
    label: int
    class_name: str


def explain(path: Path, options: ExplainOptions, out: Path, progress: Progress) -> None:
    run = read_run(folder := RunFolder(path))
    record, name = run.record, _arm_name(run.record, options.arm)
    folds = _folds_holding_out(run, folder, options.patient, name)
    images = _explained_images(run, options, name, [(fold.repeat, fold.fold) for fold in folds], words := Labeller())
    store = output_store(out) / file_name(options.patient) / file_name(name)
    stems = [file_name(image.row["image"]) for image in images]
    store.require_free(stem + suffix for stem in stems for suffix in (".png", ".csv", GALLERY))

    arm = restore_arm(record, name, folder.backbones.path(), options.features, options.trust_remote_code)
    if not has_frozen_weights(arm, folder):
        raise InputError(f"{folder.path} lacks the weights of {name}. Repeat the run's command.")
    keys = [member[name] for fold in folds for member in fold.fits]
    members = [folder.fitted(key, arm.model_settings, "fp32", record.target) for key in keys]
    progress.say(f"Explaining {name} with {counted(len(members), 'member')} that held patient {options.patient} out.")
    originals = Originals(options.image_root or _image_root(record), record.scale, options.slides, progress, run.images)
    explanations = arm.input.explain(pd.DataFrame([image.row for image in images]), arm.learner, members, originals)

    with styled():
        for stem, image, explanation in zip(stems, images, explanations, strict=True):
            figure, table = _draw(image, explanation, record.target)
            store.write(f"{stem}.csv", as_csv(table))
            for suffix, drawn in ((".png", figure), (GALLERY, _gallery(image, explanation, table))):
                if not drawn:
                    store.remove(stem + suffix)
                    continue
                words.set_fonts(drawn)
                drawn.savefig(png := io.BytesIO(), format="png", dpi=DPI)
                store.write(stem + suffix, png.getvalue())
                progress.say(f"Wrote {store.path(stem + suffix)}")


def _arm_name(record: RunRecord, name: str | None) -> str:
    if not (arms := record.trained_arms):
        raise InputError("No arm of this run reads images or bags, so there is nothing to draw.")
    if name and name not in arms:
        raise InputError(f"--arm: the arms that read images or bags are {truncated_list(arms)}, not '{name}'.")
    return name or (record.primary if record.primary in arms else arms[0])


def _image_root(record: RunRecord) -> Path:
    data = record.locate(record.config.data) or Path()
    return record.locate(record.config.image_root) or (data if data.is_dir() else data.parent)


def _folds_holding_out(run: StoredRun, folder: RunFolder, patient: str, arm: str) -> list[FoldRecord]:
    """Returns the folds whose members neither trained nor validated on the patient, and kept their weights."""
    own = run.splits[run.splits["patient"] == patient]
    if own.empty:
        raise InputError(f"The run has no patient '{patient}'. {did_you_mean(patient, run.images['patient'].unique())}")
    is_held_out = (own["role"] == "test").groupby([own["repeat"], own["fold"]]).all()
    folds = [fold for fold in run.record.folds if is_held_out.get((fold.repeat, fold.fold))]
    if not folds:
        raise InputError(f"Patient {patient} was never held out, so a map would show what the models learned by heart.")
    if kept := [fold for fold in folds if all(folder.has_weights(member[arm]) for member in fold.fits)]:
        return kept
    raise InputError(f"{folder.path} lacks the weights to explain with. Repeat its command with `keep_weights: all`.")


def _explained_images(
    run: StoredRun, options: ExplainOptions, arm: str, folds: list[tuple[int, int]], words: Labeller
) -> list[ExplainedImage]:
    target, own = run.record.target, run.images[run.images["patient"] == options.patient]
    if (rows := own[own["image"].str.contains(options.image, regex=False)]).empty:
        names = truncated_list(own["image"])
        raise InputError(f"--image: '{options.image}' is in none of the patient's names: {names}.")
    predicted = run.image_predictions
    predicted = predicted[predicted["image"].isin(rows.index) & (predicted["backbone"] == arm)]
    predicted = predicted[predicted.set_index(["repeat", "fold"]).index.isin(folds)]
    images = []
    for name, copies in rows.groupby("image"):  # an image may show several units
        p = target.values(predicted[predicted["image"] == copies.index[0]], "probability").mean(axis=0)
        label, drawn, value = target.explained(p, options.of_class)
        drawn = words.text(drawn)
        truth = truncated_list(words.text(target.describe_label(each)) for each in copies["label"].unique())
        predicts = f"probability of {drawn}" if target.predicts_classes else target.words.prediction
        title = (
            f"Patient {words.text(options.patient)}: {words.text(name, 60)}\n"
            f"Label: {truth}. Held-out {predicts} by {words.text(arm)}: {value}"
        )
        images.append(ExplainedImage(copies.iloc[0], title, label, drawn))
    return images


def _draw(image: ExplainedImage, explanation: Explanation, target: Target) -> tuple[Figure, pd.DataFrame]:
    """Returns the figure and its numbers, in which x and y are each place's top left."""
    attribution, tiles = explanation.attribution, explanation.tiles
    evidence = target.evidence_for(image.label, attribution.logits)
    heats = [evidence_heatmap(evidence, image.class_name, target.words.logit)]
    backdrop = Background(explanation.picture, explanation.picture_size) if explanation.picture else None
    if explanation.extent and backdrop:
        (left, right, bottom, top), side = explanation.extent, len(evidence)
        x, y = np.meshgrid(np.linspace(left, right, side, False), np.linspace(top, bottom, side, False))
        table = pd.DataFrame({"x": x.ravel().round(1), "y": y.ravel().round(1), "evidence": evidence.ravel()})
        return draw_map(image.title, heats[0], explanation.extent, backdrop), table

    table = pd.DataFrame({"instance": range(len(evidence))})
    if tiles:
        table[["x", "y"]] = tiles.corners
    if attribution.attention is not None:
        table["attention"] = attribution.attention
        heats.insert(0, attention_heatmap(attribution.attention, attribution.scored_places))
    table["evidence"] = evidence
    if not tiles:
        return draw_instances(image.title, heats), table
    return draw_tiles(image.title, heats, tiles.corners, tiles.side, backdrop, tiles.microns), table


def _gallery(image: ExplainedImage, explanation: Explanation, table: pd.DataFrame) -> Figure | None:
    """Returns the tiles that count most, where their slide is at hand."""
    if not (explanation.read_tiles and (tiles := explanation.tiles)):
        return None
    chosen = {"Most attention": table.nlargest(GALLERY_TILES, "attention")} if "attention" in table else {}
    chosen[f"Most evidence for {image.class_name}"] = table.query("evidence > 0").nlargest(GALLERY_TILES, "evidence")
    chosen["Most evidence against"] = table.query("evidence < 0").nsmallest(GALLERY_TILES, "evidence")
    rows = {
        heading: list(zip(explanation.read_tiles(own.index), (f"instance {each}" for each in own.index), strict=True))
        for heading, own in chosen.items()
        if len(own)
    }
    return draw_gallery(image.title, rows, tiles.side, tiles.microns) if rows else None
