"""The bundled configs on all of BreakHis's file names."""

import pandas as pd
import pytest

from cvrunner.config.loading import load_config
from cvrunner.plan.plan import count_fits
from cvrunner.plan.study import prepare, split_cohort


@pytest.fixture(scope="module")
def all_paths(real_data, tmp_path_factory):
    root = tmp_path_factory.mktemp("breakhis")
    for line in (real_data / "breakhis-paths.txt").read_text().split():
        (root / line).parent.mkdir(parents=True, exist_ok=True)
        (root / line).touch()
    return root


def test_the_paper_config_gives_the_studys_partition(all_paths, request):
    study = prepare("fixed-split", load_config(request.config.rootpath / "configs/paper.yaml", data=all_paths))
    splits = split_cohort(study, study.cohort)
    counts = pd.crosstab(splits["role"], splits["label"]).loc[["train", "validation", "test"]]
    assert counts.to_numpy().tolist() == [[17, 41], [4, 9], [3, 8]]


@pytest.mark.parametrize(("config", "fits"), [(None, 120), ("confirmatory", 120), ("laptop", 60)])
def test_breakhis_cross_validation_keeps_its_70_groups_whole(all_paths, request, config, fits):
    study = prepare("cv", load_config(config and request.config.rootpath / f"configs/{config}.yaml", data=all_paths))
    splits = split_cohort(study, study.cohort)
    assert (len(study.cohort.images), splits["patient"].nunique(), splits["group"].nunique()) == (7909, 82, 70)
    assert (splits.groupby(["repeat", "fold", "inner", "group"])["role"].nunique() == 1).all()
    assert set(splits.query("role == 'test'").groupby(["repeat", "fold", "inner"]).size()) == {16, 17}
    assert count_fits(splits, study.arms) == fits
