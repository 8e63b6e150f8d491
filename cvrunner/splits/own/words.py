"""What split files call their roles, folds and columns."""

import re

from cvrunner.cohort.headers import plain
from cvrunner.splits.members import TEST, TRAIN, VALIDATION

ROLE_WORDS = {
    **dict.fromkeys(("train", "training", "trn", "trainval", "train val"), TRAIN),
    **dict.fromkeys(("validation", "validate", "valid", "val", "dev", "tune", "tuning"), VALIDATION),
    **dict.fromkeys(("test", "testing", "holdout", "hold out", "heldout", "held out"), TEST),
}
ROLE_COLUMNS = ("role", "split", "set", "subset", "partition", "phase", "dataset", "data split", "split set")
# `fold_0`, `Split 3`, `cv1`
ONE_FOLDS_COLUMN = re.compile(r"((k|cv|outer) ?)?(fold|split|cv|repeat) ?\d+")
ID_COLUMNS = re.compile(
    r"(patient|case|subject|participant|slide|image|img|file|sample|study|lesion) ?(id|name|path)?|id"
)


def role_of(word: str) -> int | None:
    """Returns the role that a cell, a column or a key names, such as `val` or `train_patients`."""
    return ROLE_WORDS.get(re.sub(r" (patients|ids|slides|cases|images|set)$", "", plain(word)))
