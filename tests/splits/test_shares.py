import numpy as np
import pytest

from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.splits.members import fold_roles, subsample_training_groups
from cvrunner.targets.binary import Binary
from tests.splits.cohorts import patients


@pytest.mark.parametrize("seed", range(5))
def test_shares_are_nested_keep_groups_whole_and_leave_the_held_out_alone(seed):
    units = patients(60, 100)
    units["group"] = units["label"].astype(str) + (units.index // 2).astype(str)
    for roles in fold_roles(CrossValidation(5, 1, 4, seed).split(units, Binary())).values():
        quarter, half, whole = (
            subsample_training_groups(roles, units, Binary(), share, [seed]) for share in (0.25, 0.5, 1)
        )
        assert (whole == roles).all() and ((quarter == "test") == (roles == "test")).all()
        assert ((half == roles) | (half == "unused")).all() and ((quarter == half) | (quarter == "unused")).all()
        assert units.assign(role=quarter[0]).groupby("group")["role"].nunique().max() == 1
        assert (half == "train").sum() / (roles == "train").sum() == pytest.approx(0.5, abs=0.05)
        assert all(np.ptp(units["label"][member == "validation"]) for member in quarter)
