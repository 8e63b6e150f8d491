"""`cvrunner explain`: draws where the members that held a patient out looked."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cvrunner.cohort.files import fetch_rows
from cvrunner.commands.explain.patients import ExplainedPatient, find_patient
from cvrunner.commands.explain.patients import ExplainOptions as ExplainOptions
from cvrunner.core.errors import InputError
from cvrunner.core.formats import as_csv
from cvrunner.core.paths import file_name
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.core.progress import Progress
from cvrunner.inputs.interface import Explanation, Originals
from cvrunner.inputs.workspace import temporary_scratch
from cvrunner.report.figures.attribution_maps import (
    DPI,
    GALLERY_TILES,
    Background,
    Heatmap,
    attention_heatmap,
    draw_gallery,
    draw_instances,
    draw_map,
    draw_tiles,
    evidence_heatmap,
)
from cvrunner.report.figures.labeller import Labeller
from cvrunner.report.figures.scans import draw_scan
from cvrunner.report.figures.style import styled
from cvrunner.runs.arms import trained_arm
from cvrunner.runs.ownership import output_store
from cvrunner.targets.interface import Target

GALLERY = ".tiles.png"


@dataclass(frozen=True)
class ExplainedImage:
    """This is one row of the run, with the class whose evidence is drawn."""

    row: pd.Series
    title: str
    label: int
    class_name: str


def explain(path: Path, options: ExplainOptions, out: Path, progress: Progress) -> None:
    patient, words = find_patient(path, options), Labeller()
    model, record, name = patient.model, patient.model.record, patient.arm
    images = _explained_images(patient, options, words)
    store = output_store(out) / file_name(options.patient) / file_name(name)
    stems = [file_name(image.row["image"]) for image in images]
    store.require_free(stem + suffix for stem in stems for suffix in (".png", ".csv", GALLERY))

    with temporary_scratch() as scratch, styled():
        arm = trained_arm(model, name, scratch, options.features or patient.features, options.trust_remote_code)
        members = [model.fitted(key, arm.model_settings, "fp32") for key in patient.fits]
        progress.say(
            f"Explaining {name} with {counted(len(members), 'member')} that held patient {options.patient} out."
        )
        root = options.image_root or patient.image_root
        originals = Originals(root, record.scale, options.slides, progress, patient.rows)
        rows = pd.DataFrame([image.row for image in images])
        if arm.input.reads_image_files or arm.input.reads_scans:
            fetch_rows(root, rows)
        explanations = arm.input.explain(rows, arm.learner, members, originals)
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


def _explained_images(patient: ExplainedPatient, options: ExplainOptions, words: Labeller) -> list[ExplainedImage]:
    target, own = patient.model.record.target, patient.rows[patient.rows["patient"] == options.patient]
    if (rows := own[own["image"].str.contains(options.image, regex=False)]).empty:
        names = truncated_list(own["image"])
        raise InputError(f"--image: '{options.image}' is in none of the patient's names: {names}.")
    images = []
    for name, copies in rows.groupby("image"):  # an image may show several units
        p = target.values(patient.predictions.loc[copies.index[:1]], "probability")[0]
        label, drawn, value = target.explained(p, options.of_class)
        drawn, labels = words.text(drawn), copies["label"].dropna().astype(target.label_type).unique()
        truth = truncated_list(words.text(target.describe_label(each)) for each in labels) or "none"
        predicts = f"probability of {drawn}" if target.predicts_classes else target.words.prediction
        title = (
            f"Patient {words.text(options.patient)}: {words.text(name, 60)}\n"
            f"Label: {truth}. Held-out {predicts} by {words.text(patient.arm)}: {value}"
        )
        images.append(ExplainedImage(copies.iloc[0], title, label, drawn))
    return images


def _draw(image: ExplainedImage, explanation: Explanation, target: Target) -> tuple[Figure, pd.DataFrame]:
    """Returns the figure and its numbers, in which x and y are each place's top left."""
    attribution, tiles = explanation.attribution, explanation.tiles
    evidence = target.evidence_for(image.label, attribution.logits)
    heats = [evidence_heatmap(evidence, image.class_name, target.words.logit)]
    if explanation.slices:
        return _draw_scan(image, explanation, heats[0])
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


def _draw_scan(image: ExplainedImage, explanation: Explanation, heat: Heatmap) -> tuple[Figure, pd.DataFrame]:
    slices, attention = explanation.slices, explanation.attribution.attention
    table = pd.DataFrame(
        {"plane": [each.plane for each in slices], "slice": pd.array([each.number for each in slices], "Int64")}
    )
    table = table.assign(**({} if attention is None else {"attention": attention}))
    table["evidence"] = heat.values.reshape(len(slices), -1).sum(axis=1)
    return draw_scan(image.title, slices, table, heat), table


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
