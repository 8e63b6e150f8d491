"""Finds what `explain` and the audit draw of a scan: its slices as a network saw them, and each voxel's evidence."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cvrunner.core.errors import InputError
from cvrunner.core.slices import ShownSlice
from cvrunner.inputs.interface import GraphInput
from cvrunner.inputs.volumes.preparation import Preparation
from cvrunner.inputs.volumes.resampling import mask_on_grids, prepare
from cvrunner.inputs.volumes.scan import Scan
from cvrunner.models.fit import FittedModel
from cvrunner.models.interface import Attribution, Learner
from cvrunner.models.label_scale import on_label_scale
from cvrunner.sources.scan import PLANES

PATH_STEPS = 16


def shown_slices(
    how: Preparation, row: pd.Series, hash_column: str | None, root: Path
) -> tuple[np.ndarray, list[ShownSlice]]:
    """Returns a row's prepared values, and each of their slices. A scan with another hash than the row's is refused."""
    scan = Scan(root, dict(row.dropna()))
    try:
        prepared = prepare(scan, how)
    except InputError as error:
        raise InputError(f"{error}. If the scans have moved, name their folder with --image-root.") from None
    if hash_column and prepared.summary.content_hash != row[hash_column]:
        raise InputError(f"{scan.name} or its mask is not what was scored. See --image-root.")
    masks = mask_on_grids(scan, how, prepared.grids) if how.uses_mask else [None] * len(prepared.values)
    reference, places = scan.volume(how.sequences[0]).image, []
    for grid in prepared.grids:
        axis = PLANES.index(grid.plane)
        indices, count = np.round(grid.positions / reference.GetSpacing()[axis]).astype(int), reference.GetSize()[axis]
        numbers = indices + 1 if grid.plane == "axial" else count - indices  # as a volume's slices are named
        places += [
            (grid.plane, number if 1 <= number <= count else None, grid.pixel_size) for number in numbers.tolist()
        ]
    names = [" ".join(filter(None, [name, window and "{:g} to {:g}".format(*window)])) for name, window in how.channels]
    slices = zip(prepared.values, masks, places, strict=True)
    return prepared.values, [
        ShownSlice(values.astype(np.float32), names, mask, *place) for values, mask, place in slices
    ]


def integrated_gradients(
    source: GraphInput, values: np.ndarray, learner: Learner, members: Sequence[FittedModel]
) -> Attribution:
    """Returns (slices, height, width, outputs) parts of the members' mean logits, beyond those of an even grey.

    A 3-D network's last feature map is too coarse to show where it looked (Sundararajan and others 2017).
    """
    import torch

    spec = source.example(1)[1].spec
    networks = [learner.restore(each, spec).requires_grad_(False) for each in members]
    scan = torch.from_numpy(values.astype(np.float32))[None]
    grey = scan.mean(dim=(1, 3, 4), keepdim=True)
    gradients = torch.zeros((members[0].target.width, *scan.shape))
    for step in range(PATH_STEPS):
        point = (grey + (scan - grey) * (step + 0.5) / PATH_STEPS).requires_grad_()
        outputs = zip(members, networks, source.front.requires_grad_(False)(point, networks), strict=True)
        logits = torch.zeros(len(gradients))
        for member, network, raw in outputs:
            scale = on_label_scale(network, np.ones(raw.shape[1], np.float32), centred=True)
            logits = logits + member.own(raw[0] * torch.from_numpy(scale))
        for output, logit in enumerate(logits):
            gradients[output] += torch.autograd.grad(logit, point, retain_graph=True)[0]
    parts = (gradients * (scan - grey)).sum(dim=(1, 3)) / (PATH_STEPS * len(members))
    return Attribution(np.moveaxis(parts.numpy(), 0, -1))
