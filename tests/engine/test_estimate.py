"""Worked examples: 20 patients of 10 images in 5 folds, so a member trains on 120, stops on 40 and is tested on 40."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cvrunner.aggregation.arm_set import ArmSet
from cvrunner.aggregation.rules import RULES
from cvrunner.backbones.backbone import Backbone
from cvrunner.cohort.cohort import Cohort
from cvrunner.config.loading import load_config
from cvrunner.engine.resources.estimate import describe_cost, makespan, repays_compiling, trial_epochs
from cvrunner.models.profiling import Footprint, Timing
from cvrunner.plan.arms import arms_of
from cvrunner.plan.keys import Keys
from cvrunner.plan.plan import Plan
from cvrunner.plan.study import Study, split_cohort
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.targets.binary import Binary


def plan_of(**settings):
    patient = np.repeat(np.arange(20), 10)
    images = pd.DataFrame({"patient": patient.astype(str), "group": patient.astype(str), "label": patient % 2})
    images = images.assign(magnification="40X", pixel_hash=images.index.astype(str))
    config, scheme = load_config(**settings | {"backbones": "resnet18"}), CrossValidation(5, 1, 4, 0)
    cohort = Cohort(Path(), images, Binary())
    study = Study("cv", config, cohort, scheme, arms_of(config), {}, ArmSet(["resnet18"]), RULES, [], [])
    study.arms[0].input.backbone = Backbone("net", {}, 224, [], [], 10**6, 1, "", False)
    return Plan(study, images, split_cohort(study, cohort), Keys(), "fp32")


def test_the_time_spans_the_earliest_and_the_latest_stop():
    time, memory, _ = describe_cost(plan_of(), {"resnet18": Timing(0.1, 0.025, False)}, Footprint(2.5e9), 4)
    # Five rounds of 6 or 30 epochs of 13 s and 1 s of prediction, and 19 s of analysis
    assert time == "Time: 7 min to 33 min, depending on early stopping, for 20 fits, 4 at once."
    assert memory == "Memory: about 2.5 GB a fit."


@pytest.mark.parametrize(("on_gpu", "slots", "expected"), [(True, 2, True), (True, 4, False), (False, 1, False)])
def test_compiling_must_repay_every_worker(on_gpu, slots, expected):
    # 20 fits × 6 epochs × 12 s, of which a quarter is 360 s; compiling costs 120 s a worker.
    plan = plan_of()
    assert repays_compiling(plan, list(plan.fits.values()), Timing(0.1, 0, on_gpu), slots) == expected


def test_the_longest_fit_is_placed_first():
    assert makespan([1, 1, 1, 1, 4], 2) == 4


def test_a_search_is_counted():
    search = {"trials": 4, "reduction_factor": 2, "learning_rate": [1e-4, 1e-3]}
    plan = plan_of(search=search, epochs=8, schedule="cosine")
    # Of four trials, 1 + 1/2 + 2/3 + 1/2 pass the first rung; of those three, 1 + 1/2 + 2/3 pass the second.
    assert trial_epochs(plan.arms[0], 8) == [8, 8, 4, 2]
    time, *_ = describe_cost(plan, {"resnet18": Timing(1, 0, False)}, None, 1)
    # (20 fits × 8 epochs + 5 searches × 22) × 120 s
    assert time == "Time: about 9.0 h, for 20 fits and their searches, 1 at once."
