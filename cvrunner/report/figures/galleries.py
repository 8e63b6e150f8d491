"""Draws the figures that show patients' images."""

import io

import numpy as np
import pandas as pd
from PIL import Image

from cvrunner.report.figures.labeller import Labeller, with_labeller
from cvrunner.report.figures.style import MAX_MAGNIFICATIONS, Drawing, wrapped_subplots
from cvrunner.report.results import Results

LEFT_OUT = "Patient images are left out of this report."
NO_IMAGES = "Feature files have no images to show."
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
    classes = results.target.classes
    names = names[: np.clip(MAX_EXAMPLES // len(classes), 1, MAX_MAGNIFICATIONS)]
    places = [(label, name) for label in range(len(classes)) for name in names]
    titles = [labeller.class_name(classes[label], 19 if len(places) <= 8 else 16) for label, _ in places]
    if stored.contrasted_magnifications:
        titles = [f"{title}\n{labeller.name(name, 16)}" for title, (_, name) in zip(titles, places, strict=True)]
    columns = len(places) if len(places) <= 6 else len(names) if len(names) > 3 else 6 if len(places) > 8 else 4
    kind = "synthetic image" if stored.record.synthetic else "image"
    each = f"class and {run.magnification_noun}" if stored.contrasted_magnifications else "class"
    caption = f"The first {kind} of each {each}; none was picked by eye."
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
    probabilities, titles = data.of_each_class(results.primary_model).mean(axis=0), []
    classes = [labeller.class_name(name, 22) for name in results.target.classes]
    form = "{role}: {name} ({p:.2f})" if max(map(len, classes)) <= 9 else "{role} ({p:.2f}):\n{name}"
    for index in scored.values():
        p = probabilities[index]
        labels = {
            "true": data.labels[index],
            "predicted": np.bincount(data.decisions(results.primary_model)[:, index]).argmax(),
        }
        lines = [form.format(role=role, name=classes[label], p=p[label]) for role, label in labels.items()]
        titles.append("\n".join([labeller.text(data.patients[index], 22), *lines] if results.patient_ids else lines))
    kind = "synthetic image" if stored.record.synthetic else "image"
    caption = (
        f"The held-out {results.noun}s about which {results.names.model(results.primary_model)} was most confidently "
        f"wrong, worst first, with one {kind} of each. In brackets is the probability of each class, "
        "averaged over any repeats. Look for a wrong label, or an artefact that they share."
    )
    return _gallery([stored.errors[row] for row in scored], titles, min(len(titles), 4), caption)
