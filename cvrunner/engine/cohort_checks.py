"""Splits an audited cohort, once it is known to suit its run folder."""

import pandas as pd

from cvrunner.audit import SITE_CHECK
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.core.progress import Progress
from cvrunner.inputs.intake import Intake
from cvrunner.plan.study import Study, split_cohort
from cvrunner.runs.folder import RunFolder


def checked_splits(study: Study, intake: Intake, folder: RunFolder, progress: Progress) -> pd.DataFrame:
    changes = require_same_cohort(study, intake, folder)
    # What an earlier command found of the sites depends on its splits, so `check_sites` looks again.
    found = (finding.text for finding in intake.audit.findings if finding.found and finding.check != SITE_CHECK)
    for note in (*found, *changes):
        progress.say(f"Note: {note}")
    splits = split_cohort(study, intake.cohort)
    if not study.config.intensity:
        require_depth_from_training(intake, splits)
    return splits


def require_same_cohort(study: Study, intake: Intake, folder: RunFolder) -> list[str]:
    """Refuses other patients, labels or mostly other pixels than the folder's, and returns a note on lesser changes."""
    images, stored, record = intake.cohort.images, folder.images(), folder.record()
    if stored is None or not record:
        return []
    old, new = ({*zip(each["patient"], each["label"], strict=True)} for each in (stored, images))
    # Other bags are another extractor's view of the same slides.
    has_image_files = intake.cohort.has_image_files and record.has_image_files
    changed = int((~images["pixel_hash"].isin(stored["pixel_hash"])).sum()) if has_image_files else 0
    if old != new:
        reason = (
            f"these patients are new, missing or relabelled: {truncated_list(sorted({who for who, _ in old ^ new}), 5)}"
        )
    elif 2 * changed > len(images):
        reason = f"{changed:,} of the {len(images):,} images have other pixels"
        if record.scale != intake.scale:
            reason += f", as it read them with `intensity: {record.scale}`"
    else:
        changes = [counted(changed, "image")] if changed else []
        for each in (arm.input for arm in study.arms if not arm.input.reads_image_files):
            column = each.hash_column
            if column in stored and (rows := int((~images[column].isin(stored[column])).sum())):
                changes.append(f"{counted(rows, each.noun)} of {each.arm}")
        return [f"{change} changed since the last command in this folder." for change in changes]
    raise InputError(f"{folder.path} holds a run on a different cohort: {reason}. Choose another --out.")


def require_depth_from_training(intake: Intake, splits: pd.DataFrame) -> None:
    """One depth scales every image, so each fold must come to that depth without its held-out patients."""
    images, depth = intake.cohort.images, intake.scale.depth
    if "bit_depth" not in images:
        return
    of_patient = images.groupby("patient")["bit_depth"].max()
    fitted_on = splits[splits["role"] != "test"]
    of_fold = fitted_on["patient"].map(of_patient).groupby([fitted_on["repeat"], fitted_on["fold"]]).max()
    # A fold that trains on 8-bit files alone has nothing to scale.
    if len(lower := of_fold[of_fold.between(1, depth - 1)]):
        deepest = images.loc[images["bit_depth"] == depth, "image"]
        raise InputError(
            f"The images that use {depth} bits are all held out in one fold, whose other images use {lower.min()}: "
            f"{truncated_list(deepest, 5)}. They would set the scale of images that it trains on. State the depth "
            f"in the config: `intensity: {{depth: {lower.min()}}}` reads brighter values as white, and "
            f"`intensity: {{depth: {depth}}}` keeps them."
        )
