"""The old path of names that have moved."""

from cvrunner.evaluation.clinical.subgroups import MIN_GROUPS_PER_CLASS

FEW_OF_A_CLASS = MIN_GROUPS_PER_CLASS
