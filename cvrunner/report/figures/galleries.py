"""Draws the figures that show patients' images."""

import io

import numpy as np
import pandas as pd
from PIL import Image

from cvrunner.report.figures.labeller import Labeller, with_labeller
from cvrunner.report.figures.style import MAX_MAGNIFICATIONS, Drawing, wrapped_subplots
from cvrunner.report.results import Results
from cvrunner.report.wording import listed

LEFT_OUT = "Patient images are left out of this report."
NO_IMAGES = "This study has no images to show."
MAX_EXAMPLES = 20


def _gallery(pictures: list[bytes | None], titles: list[str], columns: int, caption: str) -> Drawing:
    """Draws the pictures in a grid, in which a place without a picture stays empty."""
    pixels = {
        place: np.asarray(Image.open(io.BytesIO(picture)).convert("RGB"))
        for place, picture in enumerate(pictures)
        if picture
    }
    shape = np.clip(np.median([picture.shape[0] / picture.shape[1] for picture in pixels.values()]), 0.4, 1.3)
    text = (0.13 + 0.15 * (1 + titles[0].count("\n"))) * -(-len(pictures) // columns)
    figure, axes = wrapped_subplots(len(pictures), shape * min(1, columns / 3), text, columns)
    for place, panel in enumerate(axes):
        if place in pixels:
            panel.imshow(pixels[place], interpolation="none")
            panel.set_title(titles[place], fontsize=7.5)
            panel.set_axis_off()
        else:
            panel.remove()
    return Drawing(figure, caption)


@with_labeller
def examples(results: Results, labeller: Labeller) -> Drawing | str:
    run, stored = results.run_results, results.stored
    names = [name for name in stored.magnifications if any(name == each for _, each in stored.examples)]
    if not names:
        return LEFT_OUT if stored.record.has_image_files else NO_IMAGES
    classes = results.target.classes or ("",)
    names = names[: np.clip(MAX_EXAMPLES // len(classes), 1, MAX_MAGNIFICATIONS)]
    places = [(label, name) for label in range(len(classes)) for name in names]
    titles = [labeller.class_name(classes[label], 19 if len(places) <= 8 else 16) for label, _ in places]
    if stored.contrasted_magnifications:
        titles = [f"{title}\n{labeller.name(name, 16)}" for title, (_, name) in zip(titles, places, strict=True)]
    columns = len(places) if len(places) <= 6 else len(names) if len(names) > 3 else 6 if len(places) > 8 else 4
    kind = "synthetic image" if stored.record.synthetic else "image"
    by = [*(["class" if results.target.predicts_classes else "status"] if results.classes else [])]
    by += [run.magnification_noun] if stored.contrasted_magnifications else []
    caption = f"The first {kind}{f' of each {listed(by)}' if by else ''}; none was picked by eye."
    return _gallery([stored.examples.get(place) for place in places], titles, columns, caption)


@with_labeller
def errors(results: Results, labeller: Labeller) -> Drawing | str:
    stored, data = results.stored, results.predictions
    pictured = pd.MultiIndex.from_frame(stored.images.iloc[list(stored.errors)][data.ids.columns])
    found = pd.MultiIndex.from_frame(data.ids).get_indexer(pictured)
    scored = {row: index for row, index in zip(stored.errors, found, strict=True) if index >= 0}
    if not scored:
        if not stored.record.has_image_files:
            return NO_IMAGES
        return f"No image of a misclassified {results.noun} was kept." if stored.examples else LEFT_OUT
    describe = _classes if results.target.predicts_classes else _values
    titles = [
        "\n".join(
            [
                *([labeller.text(data.patients[index], 22)] if results.patient_ids else []),
                *describe(results, labeller, index),
            ]
        )
        for index in scored.values()
    ]
    kind = "synthetic image" if stored.record.synthetic else "image"
    shown = "In brackets is the probability of each class," if results.target.predicts_classes else "Predictions are"
    caption = (
        f"The held-out {results.noun}s about which {results.names.model(results.primary_model)} was most wrong, worst "
        f"first, with one {kind} of each. {shown} averaged over any repeats. Look for a wrong label, or an artefact "
        "that they share."
    )
    return _gallery([stored.errors[row] for row in scored], titles, min(len(titles), 4), caption)


def _classes(results: Results, labeller: Labeller, index: int) -> list[str]:
    """Returns the lines of a title with one patient's true and predicted class."""
    data, model = results.predictions, results.primary_model
    p, classes = (
        data.of_each_class(model)[:, index].mean(axis=0),
        [labeller.class_name(name, 22) for name in results.target.classes],
    )
    form = "{role}: {name} ({p:.2f})" if max(map(len, classes)) <= 9 else "{role} ({p:.2f}):\n{name}"
    labels = {"true": data.labels[index], "predicted": np.bincount(data.decisions(model)[:, index]).argmax()}
    return [form.format(role=role, name=classes[label], p=p[label]) for role, label in labels.items()]


def _values(results: Results, labeller: Labeller, index: int) -> list[str]:
    """Returns the lines of a title with one patient's label and prediction."""
    data, target = results.predictions, results.target
    predicted = target.explained(data.values(results.primary_model)[:, index].mean(axis=0), None)[2]
    return [f"true: {target.describe_label(data.labels[index])}", f"{target.words.prediction}: {predicted}"]
