"""What is known of each scan once it has been read, and what the audit makes of that."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from pydantic import BaseModel

from cvrunner.audit import Finding
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.inputs.interface import Manifest


class ScanSummary(BaseModel, frozen=True):
    voxels_hash: str  # of its sequences, whatever is made of them
    content_hash: str  # of those with their places, the mask and the point
    slices: int  # that the arm takes
    is_blank: bool
    is_flat: bool  # whether a channel shows nothing
    is_unwindowed_ct: bool
    is_cut: bool  # whether some of the mask lies outside what the arm takes
    notes: list[str]
    spacing: list[float]  # from the finest
    extent: list[float]
    brightest: float
    mask_ml: float | None


def manifest_of(summaries: Sequence[ScanSummary], names: pd.Series, arm: str) -> Manifest:
    """`names` are those of the rows."""
    table = pd.DataFrame(map(dict, summaries))
    spacing, extent = np.array(table["spacing"].tolist()), np.array(table["extent"].tolist())
    columns = {"content_hash": table["content_hash"], "voxel_mm": spacing[:, 0], "thickness_mm": spacing[:, 2]}
    columns["brightest"] = table["brightest"]
    shortcuts = {"Scan geometry": pd.DataFrame(np.log(np.hstack([spacing, extent])).round(3))}
    if table["mask_ml"].notna().all():
        columns["mask_ml"], shortcuts["Mask volume"] = table["mask_ml"], np.log(table[["mask_ml"]].astype(float))
    hashes, is_blank = table["voxels_hash"].tolist(), table["is_blank"].tolist()
    findings = list(_findings(summaries, names, arm))
    return Manifest(
        hashes, is_blank, None, {name: np.asarray(each) for name, each in columns.items()}, shortcuts, findings
    )


def _findings(summaries: Sequence[ScanSummary], names: pd.Series, arm: str) -> Iterator[Finding]:
    def among(trait: str) -> list[str]:
        return [name for name, each in zip(names, summaries, strict=True) if getattr(each, trait)]

    noted = defaultdict(list)
    for name, each in zip(names, summaries, strict=True):
        for note in each.notes:
            noted[note].append(name)
    for note, scans in noted.items():
        text = f"In {counted(len(scans), 'scan')}, {note}: {truncated_list(scans, 5)}."
        yield Finding("Series", True, text, advice="Say so in the paper.")
    if scans := among("is_cut"):
        text = (
            f"The arm {arm} cuts off a part of the mask in {counted(len(scans), 'scan')}: {truncated_list(scans, 5)}."
        )
        yield Finding("Field of view", True, text, advice="Give it a larger `size` or `spacing`.")
    if scans := among("is_flat"):
        text = f"A channel of {arm} shows nothing in {counted(len(scans), 'scan')}: {truncated_list(scans, 5)}."
        yield Finding("Contrast", True, text, advice="Check its `window`, and the mask.")
    if among("is_unwindowed_ct"):
        text = f"The arm {arm} scales each CT by its own percentiles, which loses the meaning of Hounsfield units."
        yield Finding("Window", True, text, advice="Give it a `window`, such as soft_tissue, lung or [-160, 240].")
