"""Stored runs of any size, from synthetic logits through the product's splitter and aggregators."""

import io

import numpy as np
import pandas as pd
from PIL import Image

from cvrunner.aggregation.evidence import Bags
from cvrunner.aggregation.fold_logits import FoldLogits
from cvrunner.aggregation.fold_result import run_fold
from cvrunner.aggregation.rules import RULES
from cvrunner.cohort.cohort import data_fingerprint
from cvrunner.core.outcome import Outcome
from cvrunner.core.units import units_of
from cvrunner.models.backbone import Backbone
from cvrunner.models.fit import FitResult
from cvrunner.plan.config import STUDY_BACKBONES
from cvrunner.plan.config_file import load_config
from cvrunner.runs.folder import RunFolder, example_name
from cvrunner.runs.record import RunRecord
from cvrunner.runs.upgrade import FINE_TUNED
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.splits.fixed_split import FixedSplit
from cvrunner.splits.members import fold_roles

AWKWARD = ["<b>x</b>", "$a_b$", "50%_&", "=1+1", "007", "7", "1e3", "NA"]
MAGNIFICATIONS = np.array(["40X", "100X", "200X", "400X"])
OUTCOME = Outcome(("benign", "malignant"))


def synthetic_run(path, patients, design="cv", images_each=6, folds=2, repeats=2, inner_folds=2, magnifications=4):
    random, folder, backbones = np.random.default_rng(0), RunFolder(path), STUDY_BACKBONES[:2]
    names = np.sort([*AWKWARD, *(f"DC-14-{n:05}AB" for n in range(patients - len(AWKWARD)))])
    patient, labels = np.repeat(np.arange(patients), images_each), np.arange(patients) % 2
    magnification = random.integers(magnifications, size=len(patient))
    images = pd.DataFrame({"patient": names[patient], "group": names[patient], "label": labels[patient]})
    images = images.assign(
        magnification=MAGNIFICATIONS[magnification], image="a.png", pixel_hash=images.index.astype(str)
    )
    who = units_of(images)
    scheme = CrossValidation(folds, repeats, inner_folds, 0) if design == "cv" else FixedSplit(0.7, 0.15, 0)
    splits = scheme.split(who, OUTCOME)
    centres = {name: random.normal(3 * labels - 1.5, 1.5)[patient, None] for name in backbones}
    planned = []
    for (repeat, fold), roles in fold_roles(splits).items():
        logits = [{name: random.normal(centres[name], 2) for name in backbones} for _ in roles]
        keys = [{name: f"{repeat}-{fold}-{member}-{name}" for name in backbones} for member in range(len(roles))]
        for own, member in zip(logits, keys, strict=True):
            for name, key in member.items():
                curve = 1 / np.arange(1, 9) + random.random(8) / 9
                history = [
                    {"epoch": n, "train_loss": v, "validation_loss": v + 0.1, "validation_macro_f1": 1 - v / 2}
                    for n, v in enumerate(curve, 1)
                ]
                facts = {"kept_epoch": 6, "device": "cpu", "threads": 1, "started": 0, "ended": 1}
                folder.save_fit(key, FitResult(own[name], None, history, facts), images["pixel_hash"], OUTCOME)
        bags = Bags(patient, magnification, patients, magnifications)
        result = run_fold(
            FoldLogits(design, OUTCOME, bags, labels, np.arange(patients), roles, logits, RULES, False, 0)
        )
        folder.save_fold(f"r{repeat}-f{fold}", result, who, "")
        planned.append({"name": f"r{repeat}-f{fold}", "repeat": repeat, "fold": fold, "fits": keys})
    record = RunRecord(
        **{"identity": "", "design": design, "started": "", "synthetic": True, "notes": [], "bit_depth": 8},
        **{"precision": "fp32", "primary": backbones[0], "primary_comparisons": [], "declared_before_training": True},
        **{"folds": planned, "packages": {}, "hardware": {}},
        classes=OUTCOME.classes,
        config=load_config(folds=folds, repeats=repeats, inner_folds=inner_folds),
        data_fingerprint=data_fingerprint(images),
        backbones={name: Backbone(name, {}, 224, [], [], 2 * 10**7, 1, "0", False) for name in backbones},
        arms=dict.fromkeys(backbones, FINE_TUNED),
        rules={rule.name: rule.traits for rule in RULES},
    )
    folder.write_plan(record, images, splits, pd.DataFrame())
    for label, position in np.ndindex(2, magnifications):
        Image.effect_noise((90, 60), 40).convert("RGB").save(picture := io.BytesIO(), "JPEG")
        folder.examples.write(example_name(label, position), picture.getvalue())
    return folder
