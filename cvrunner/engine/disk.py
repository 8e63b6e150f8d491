"""Checks free space before a run, and keeps a reserve for the result that arrives as the disk fills."""

import errno
import os
import shutil
from collections.abc import Callable

from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.store import Store
from cvrunner.plan.plan import Plan, PlannedFit
from cvrunner.runs.folder import RunFolder

# Sizes in bytes, rounded up
LOGIT, FOLD_ROW, FEATURES, REPORT, BLOCK = 40, 50, 4 * 2048, 20_000_000, 1 << 20


def require_space(folder: RunFolder, needed: float, purpose: str) -> None:
    free = shutil.disk_usage(folder.path).free
    if needed > free:
        raise InputError(
            f"{purpose} about {needed / 1e9:.2f} GB, but {folder.path} has {free / 1e9:.2f} GB free. "
            "Free some space, choose another --out, or set `keep_weights: none`."
        )


def _weight_bytes(plan: Plan, fit: PlannedFit) -> int:
    return fit.arm.learner.weight_bytes(plan.backbones[fit.arm.name])


def _fold_bytes(plan: Plan) -> int:
    return 2 * FOLD_ROW * len(plan.images) * len(plan.study.arm_set.arms) * plan.target.width


def reserve_bytes(plan: Plan) -> int:
    """Enough for any one fit or fold."""
    fit = max((_weight_bytes(plan, fit) for fit in plan.fits.values()), default=0)
    return BLOCK + fit + _fold_bytes(plan)


def plan_bytes(plan: Plan, fits: list[PlannedFit], at_once: int) -> float:
    """What the unfinished `fits`, their checkpoints, the folds and the report will write."""
    images = len(plan.images)
    results = sum(LOGIT * images * plan.target.width + fit.keep_weights * _weight_bytes(plan, fit) for fit in fits)
    # A checkpoint is four sets of weights, and one more is written before the last is replaced.
    checkpoints = 4 * max((_weight_bytes(plan, fit) for fit in fits), default=0) * (min(at_once, len(fits)) + 1)
    # The trials of the searches under way wait at their rungs, each with a checkpoint.
    waiting = {fit.search: 4 * _weight_bytes(plan, fit) * fit.arm.search.trials for fit in fits if fit.arm.search}
    checkpoints += sum(sorted(waiting.values())[-at_once - 1 :])
    frozen = {fit.arm.name for fit in fits if fit.arm.is_frozen and not fit.arm.has_bags}
    embeddings = sum(2 * FEATURES * images + 4 * plan.backbones[name].parameters for name in frozen)
    folds = len(plan.all_folds) * _fold_bytes(plan)
    return results + checkpoints + embeddings + folds + REPORT + reserve_bytes(plan)


def is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


class Reserve:
    def __init__(self, inputs: Store, size: int) -> None:
        self._inputs, self._name = inputs, f"reserve-{fingerprint(size)}"
        block = os.urandom(BLOCK)  # zeros would take no room on a compressing file system
        with self._inputs.writing(self._name) as file:
            for _ in range(-(-size // BLOCK)):
                file.write(block)

    def save(self, write: Callable[[], None]) -> None:
        """If the disk is full, writes into the reserve, and only then lets the error end the run."""
        try:
            write()
        except OSError as error:
            if is_full(error):
                self._inputs.remove(self._name)
                write()
            raise
