"""Finds the segmentation masks that a cohort lists as though they were images."""

import numpy as np
import pandas as pd

from cvrunner.audit import Finding
from cvrunner.audit.duplicates import ImageSummary
from cvrunner.cohort.cohort import Cohort
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.sources.scan import split_name


def file_names(cohort: Cohort) -> pd.Series:
    """Returns each image's file, which is its name without any slice."""
    return cohort.images["image"].map(lambda name: split_name(name)[0])


def mask_images(cohort: Cohort, summaries: list[ImageSummary]) -> np.ndarray:
    """Returns which images belong to a mask. A volume is one only as a whole, since a scan's last slice may look it."""
    files = file_names(cohort).to_numpy()
    is_label_map = pd.Series([each.notes.is_label_map for each in summaries]).groupby(files).transform("all")
    # A mask of zeros and ones looks blank, but its values vary.
    varies = pd.Series([not each.is_blank or each.notes.contrast.spread > 0 for each in summaries])
    return (is_label_map & varies.groupby(files).transform("any")).to_numpy()


def mask_finding(cohort: Cohort, masks: np.ndarray) -> Finding:
    files = file_names(cohort)[masks].unique()
    advice = (
        "The cohort has nothing else."
        if masks.all()
        else "Masks join no groups, but they are trained on and scored, so remove them unless that is meant."
    )
    text = f"A few even regions, as in a segmentation mask, make up {counted(len(files), 'file')}"
    return Finding("Masks", True, f"{text}: {truncated_list(files, 5)}. {advice}")
