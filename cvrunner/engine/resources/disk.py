"""Checks free space before a run, and keeps a reserve for the result that arrives as the disk fills."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from cvrunner.core.errors import RunError
from cvrunner.core.fingerprint import fingerprint
from cvrunner.core.store import Store
from cvrunner.plan.plan import Plan, PlannedFit
from cvrunner.runs.folder import RunFolder

# Sizes in bytes, rounded up
LOGIT, FOLD_ROW, FEATURES, HEADER, REPORT, BLOCK = 40, 50, 4 * 2048, 50_000, 20_000_000, 1 << 20


def _weight_bytes(plan: Plan, fit: PlannedFit) -> int:
    return int(4.1 * plan.size_of(fit.arm)[0]) + HEADER


def _fold_bytes(plan: Plan) -> int:
    return 2 * FOLD_ROW * len(plan.images) * len(plan.study.arm_set.arms) * plan.target.width


def reserve_bytes(plan: Plan) -> int:
    """Returns a size that is enough for any one fit or fold."""
    fit = max((_weight_bytes(plan, fit) for fit in plan.fits.values()), default=0)
    return BLOCK + fit + _fold_bytes(plan)


def plan_bytes(plan: Plan, fits: list[PlannedFit], at_once: int) -> float:
    """Returns the bytes that the unfinished `fits`, their checkpoints, the folds and the report will write."""
    images = len(plan.images)
    joint = sum(_weight_bytes(plan, fit) for fit in fits if fit.keep_weights and fit.arm.is_joint)
    # A checkpoint is four sets of weights, and one more is written before the last is replaced.
    checkpoints = 4 * max((_weight_bytes(plan, fit) for fit in fits), default=0) * (min(at_once, len(fits)) + 1)
    # The trials of the searches under way wait at their rungs, each with a checkpoint.
    waiting = {fit.search: 4 * _weight_bytes(plan, fit) * fit.arm.search.trials for fit in fits if fit.arm.search}
    checkpoints += sum(sorted(waiting.values())[-at_once - 1 :])
    frozen = {fit.arm.name: fit.arm.input.backbone for fit in fits if fit.arm.embeds}
    embeddings = sum(2 * FEATURES * images + 4 * backbone.parameters for backbone in frozen.values() if backbone)
    return further_bytes(plan, fits) + joint + checkpoints + embeddings + reserve_bytes(plan)


def further_bytes(plan: Plan, fits: list[PlannedFit]) -> float:
    """Returns the part of `plan_bytes` that the targets of a benchmark do not share."""
    weights = sum(_weight_bytes(plan, fit) for fit in fits if fit.keep_weights and not fit.arm.is_joint)
    logits = LOGIT * len(plan.images) * plan.target.width * len(fits)
    return weights + logits + len(plan.all_folds) * _fold_bytes(plan) + REPORT


def is_full(error: BaseException | None) -> bool:
    """Returns whether a full disk caused the error. torch and h5py raise one of their own while they handle that."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    return error is not None and is_full(error.__context__)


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


def tidy_scratch(folder: RunFolder) -> AbstractContextManager[None]:
    return tidy_folder(folder.store, folder.scratch.inputs, "fits")


@contextmanager
def tidy_folder(store: Store, working_copies: Store, results: str) -> Iterator[None]:
    """Removes what a killed command left, and the working copies however the block ends, and explains a full disk.

    The caller holds the folder's lock. `results` names what the command keeps, as in "fits".
    """
    working_copies.clear()
    store.remove_unfinished()
    try:
        yield
    except Exception as error:
        if not is_full(error):
            raise
        raise RunError(
            f"The disk of {store.local.root} is full. Finished {results} are kept: free some space and repeat the "
            "command."
        ) from None
    finally:
        working_copies.clear()
