"""Writes an exported model's card, as plain text."""

from collections.abc import Iterator
from textwrap import fill

import numpy as np

from cvrunner.cohort.cohort import NO_MAGNIFICATION
from cvrunner.core.model_ids import model_name
from cvrunner.core.phrases import counted, printable, truncated_list
from cvrunner.report.summary import HeadlineMetric
from cvrunner.report.wording import capitalised, listed, number
from cvrunner.runs.model_file import ModelRecord, unchecked_in_words

WIDTH = 100
USE = (
    "This is research software, and no diagnostic device. The results above are those of the procedure in its "
    "development study; this final model has no held-out patients of its own. Validate it on patients like yours "
    "with `cvrunner validate` before you rely on it."
)


def model_card(stored: ModelRecord, brief: bool = False) -> str:
    """Returns the card. In brief, it is the model, its results and their cautions."""
    development = stored.development
    sections = {"The model": list(_model(stored)), f"Results in the {development.design}": list(_results(stored))}
    if brief:
        sections |= {"Cautions": development.cautions} if development.cautions else {}
    else:
        sections |= {"What it needs": list(_inputs(stored)), "The development cohort": list(_cohort(stored))}
        sections |= {heading: [text] for heading, text in development.methods}
        sections["Cautions"] = [*development.cautions, unchecked_in_words(stored.hashes), USE]
        sections["Provenance"] = [f"Written by {stored.written_by}, from a run of {stored.run.started[:10]}."]
    parts = [development.title]
    for heading, lines in sections.items():
        wrapped = (fill(line, WIDTH, initial_indent="  ", subsequent_indent="    ") for line in lines)
        parts.append("\n".join([heading, *wrapped]))
    return printable("\n\n".join(parts)) + "\n"


def _model(stored: ModelRecord) -> Iterator[str]:
    record, target = stored.run, stored.run.target
    classes = [record.printed_names.get(name, name) for name in target.classes]
    yield from (f"{model_name(each.model)} is {each.description}." for each in stored.development.models)
    yield " ".join([stored.development.task[0], *target.describe_classes(classes)])
    yield f"It has {counted(len(record.folds[0].fits), 'member')}, calibrated on their out-of-fold predictions."
    for arm, method, values in stored.fold.get("thresholds", []):
        named = zip(target.threshold_columns, np.atleast_1d(values), strict=True)
        locked = listed(f"{name} of {number(value)}" for name, value in named)
        yield f"{model_name((arm, method))} has a locked {locked}."


def _results(stored: ModelRecord) -> Iterator[str]:
    development, target = stored.development, stored.run.target
    yield development.task[1]
    for each in development.models:
        yield f"On {development.scored}, {model_name(each.model)} scored, with 95 % intervals:"
        for score in each.scores:
            yield f"  {HeadlineMetric(target.metric(score.metric), **score.model_dump(exclude={'metric'}), meaning='')}"


def _inputs(stored: ModelRecord) -> Iterator[str]:
    record, config = stored.run, stored.run.config
    for name, arm in record.arms.items():
        if arm.text:
            yield " ".join([f"The arm {name} {arm.text.source}.", *arm.text.preparation])
        if arm.columns:
            yield f"The arm {name} reads the columns {truncated_list(arm.columns, 50)}."
            for column, known in stored.fold["columns"][name][0]["categories"].items():
                yield f"  It knows these values of {column}: {truncated_list(known, 20)}."
    if any(arm.reads_image_files for arm in record.arms.values()):
        yield f"Image files are scaled to 8 bits by `intensity: {record.scale}`."
    if stored.magnifications != [NO_MAGNIFICATION] and record.trained_arms:
        yield f"Each {record.row_noun} must have one of these magnifications: {', '.join(stored.magnifications)}."
    roles = ("image", "patient", "label", "magnification", "time", "event")
    if named := [f"{role}: {name}" for role in roles if (name := getattr(config, f"{role}_column"))]:
        yield f"Unless flags say otherwise, a table has these columns. {capitalised('; '.join(named))}."
    if config.unit:
        yield f"It scores each {' and '.join(config.unit)} of a patient."


def _cohort(stored: ModelRecord) -> Iterator[str]:
    for name, level, cell in stored.development.characteristics:
        yield f"{capitalised(name)}{f', {level}' if level else ''}: {cell}"
