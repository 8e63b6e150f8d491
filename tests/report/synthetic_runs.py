"""Stored runs of any size, from synthetic logits through the product's splitter and aggregators."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
from PIL import Image

from cvrunner.aggregation.fold_logits import FoldLogits
from cvrunner.aggregation.fold_result import run_fold
from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.aggregation.rules import default_methods, rules_named
from cvrunner.backbones.backbone import Backbone
from cvrunner.cohort.cohort import Cohort, data_fingerprint
from cvrunner.config.config import STUDY_BACKBONES
from cvrunner.config.loading import load_config
from cvrunner.core.units import units_of
from cvrunner.evaluation.predictions import with_decisions
from cvrunner.inputs.images import Images
from cvrunner.models.finetune import FineTune
from cvrunner.models.fit import FitResult
from cvrunner.plan.arms import make_arm
from cvrunner.runs.arms import record_arm
from cvrunner.runs.folder import RunFolder, example_name
from cvrunner.runs.record import RunRecord
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.splits.fixed_split import FixedSplit
from cvrunner.splits.members import fold_roles
from cvrunner.targets.binary import Binary
from cvrunner.targets.ordinal import Ordinal

AWKWARD = ["<b>x</b>", "$a_b$", "50%_&", "=1+1", "007", "7", "1e3", "NA"]
MAGNIFICATIONS = np.array(["40X", "100X", "200X", "400X"])
TARGET = Binary(("benign", "malignant"))
GRADES = Ordinal(("none", "doubtful", "mild", "moderate", "severe"))


def backbone_of(name):
    return Backbone(name, {}, 224, [], [], 2 * 10**7, 1, "0", False)


def fine_tuned_arm(name, target):
    arm = make_arm(Images, FineTune(), name, load_config(), None)
    arm.input.backbone = backbone_of(name)
    return record_arm(arm, [], target, "patient", "fp32")


def synthetic_run(
    path,
    patients,
    design="cv",
    images_each=6,
    folds=2,
    repeats=2,
    inner_folds=2,
    magnifications=4,
    target=TARGET,
    methods=None,
    patient_ids=False,
):
    rules = rules_named(methods or default_methods(type(target)))
    random, folder, backbones = np.random.default_rng(0), RunFolder(path), STUDY_BACKBONES[:2]
    names = np.sort([*AWKWARD, *(f"DC-14-{n:05}AB" for n in range(patients - len(AWKWARD)))])
    patient, labels = np.repeat(np.arange(patients), images_each), np.arange(patients) % len(target.classes)
    magnification = random.integers(magnifications, size=len(patient))
    images = pd.DataFrame({"patient": names[patient], "group": names[patient], "label": labels[patient]})
    images = images.assign(
        magnification=MAGNIFICATIONS[magnification], image="a.png", pixel_hash=images.index.astype(str)
    )
    who = units_of(images)
    scheme = CrossValidation(folds, repeats, inner_folds, 0) if design == "cv" else FixedSplit(0.7, 0.15, 0)
    splits = scheme.split(who, target)
    centres = {name: random.normal(3 * target.encode(labels) - 1.5, 1.5)[patient] for name in backbones}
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
                folder.save_fit(key, FitResult(own[name], None, history, facts), images["pixel_hash"], target)
        bags = PatientIndex(patient, magnification, patients, magnifications)
        result = run_fold(FoldLogits(design, target, bags, labels, np.arange(patients), roles, logits, rules, False, 0))
        folder.save_fold(f"r{repeat}-f{fold}", result, who, "")
        planned.append({"name": f"r{repeat}-f{fold}", "repeat": repeat, "fold": fold, "fits": keys})
    record = RunRecord(
        **{"identity": "", "design": design, "started": "", "synthetic": True, "notes": [], "bit_depth": 8},
        **{"precision": "fp32", "primary": backbones[0], "primary_comparisons": [], "declared_before_training": True},
        **{"folds": planned, "packages": {}, "hardware": {}},
        classes=target.classes,
        kind=target.kind,
        config=load_config(folds=folds, repeats=repeats, inner_folds=inner_folds, patient_ids=patient_ids),
        data_fingerprint=data_fingerprint(images),
        backbones={name: backbone_of(name) for name in backbones},
        arms={name: fine_tuned_arm(name, target) for name in backbones},
        rules={rule.name: rule.traits for rule in rules},
    )
    folder.write_plan(record, Cohort(path, images, target), splits, pd.DataFrame())
    for label, position in np.ndindex(len(target.classes), magnifications):
        Image.effect_noise((90, 60), 40).convert("RGB").save(picture := io.BytesIO(), "JPEG")
        folder.examples.write(example_name(label, position), picture.getvalue())
    return folder


def with_everything(stored, **settings):
    """With sites, subgroups, thresholds, a learning curve, errors, a margin and a search of the first arm alone."""
    random, record, held_out = np.random.default_rng(0), stored.record, stored.patients("test")
    first, second = record.arms
    who = units_of(stored.images)[["patient"]]
    sites = pd.Series(random.choice(["Curitiba", "Leeds", "Nijmegen", "Osaka"], len(who)), who["patient"])
    sites.iloc[0] = "One patient"
    columns = who.assign(age=random.integers(40, 90, len(who)).astype(str), sex=random.choice(["F", "M", ""], len(who)))
    thresholds = held_out[["repeat", "fold", "backbone", "method"]].drop_duplicates().assign(threshold=0.4)

    if isinstance(record.target, Binary):
        decided = with_decisions(stored.probabilities.drop(columns="decision").assign(threshold=0.4), record.target)
        stored = replace(stored, thresholds=thresholds, probabilities=decided)

    logits = record.target.logits(record.target.values(means := held_out.query("method == 'mean'"), "probability"))
    curve = []
    for share in (0.25, 0.5, 1):
        p = record.target.probabilities(random.normal(logits, 2 * (1 - share)))
        curve.append(means.assign(**record.target.columns("probability", p), share=share, training_groups=40 * share))

    space = {"learning_rate": {"loguniform": [1e-5, 1e-2]}, "weight_decay": {"uniform": [0, 0.1]}}
    trials = pd.DataFrame({"learning_rate": 10 ** random.uniform(-5, -2, 8), "weight_decay": random.random(8) / 10})
    trials = trials.assign(repeat=0, fold=0, backbone=first, trial=range(8), epochs=8, nll=random.random(8))
    trials = trials.assign(state=["stopped", "finished"] * 4, winner=np.arange(8) == 1, error="")
    searched = record.arms[first].model_copy(update={"settings": load_config(search=space)})
    settings = {"subgroup": ["sex", "age"], "margin": 0.05, "prevalence": 0.1} | settings
    changed = {
        "config": load_config(**record.config.model_dump(include={"folds", "repeats", "inner_folds"}), **settings),
        "arms": record.arms | {first: searched},
        "site_column": "site",
        "primary_comparisons": [((second, "mean"), (first, "mean"))],
        "folds": [fold.model_copy(update={"searches": {first: "key"}}) for fold in record.folds],
    }
    return replace(
        stored,
        record=record.model_copy(update=changed),
        images=stored.images.assign(site=stored.images["patient"].map(sites)),
        columns=columns,
        curve=pd.concat(curve, ignore_index=True),
        errors=dict.fromkeys(stored.images.drop_duplicates("patient").index[:6], next(iter(stored.examples.values()))),
        trials=trials,
    )
