"""The flags that set config keys, and the check that no flag is given two values."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.markup import escape
from typer.core import TyperOption

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import truncated_list

# Each flag of a study sets the config key that it is listed under: type, flag, help.
Flags = dict[str, tuple[Any, str, str]]
LABEL_FLAGS: Flags = {
    "positive": (list[str], "--positive", "A label that counts as positive, where that is not evident. Repeatable."),
    "negative": (list[str], "--negative", "A label that counts as negative; any third is then an error. Repeatable."),
    "exclude": (list[str], "--exclude", "Leave out the rows with this label. Repeatable."),
    "blank_labels": (str, "--blank-labels", "Rows without a label: error (the default) or exclude."),
    "label_separator": (str, "--label-separator", "The separator of several labels in one cell, such as '|'."),
    "time_column": (str, "--time-column", "For survival: the time, or the date, of the event or of the last contact."),
    "event_column": (
        str,
        "--event-column",
        "For survival: whether there was an event, as 1/0, Dead/Alive or the like.",
    ),
    "start_column": (str, "--start-column", "For survival: the date from which the dates of --time-column count."),
    "time_unit": (str, "--time-unit", "days, weeks, months or years. Default: as the time column's name says."),
    "event": (list[str], "--event", "A value of the event column that means an event, if not evident. Repeatable."),
    "censored": (list[str], "--censored", "A value of the event column that means none. Repeatable."),
}
OUTCOME_FLAGS: Flags = {
    "outcome": (str, "--outcome", "binary (the default), multiclass, ordinal, survival or continuous."),
    "classes": (list[str], "--classes", "The classes in their order, from the lowest grade: mild,moderate,severe."),
    "horizon": (str, "--horizon", "For survival: the time at which the risk is wanted, such as 1825 or '5 years'."),
    **LABEL_FLAGS,
}
VERDICT_FLAGS: Flags = {
    "primary_metric": (
        str,
        "--primary-metric",
        "What verdicts rest on: the squared error, or another paired metric, such as auroc_per_fold or c_index.",
    ),
    "margin": (float, "--margin", "A difference in that metric too small to matter, for verdicts of equivalence."),
}
TRUST_HELP = "Let a model run the code that its hub repository ships."
FILE_FLAGS: Flags = {
    "sheet": (str, "--sheet", "The workbook's sheet. Default: the visible one that has the columns."),
    "encoding": (
        str,
        "--encoding",
        "The encoding of text tables, such as gbk. Default: UTF-8, UTF-16 or Windows-1252.",
    ),
}
COLUMN_FLAGS: Flags = {
    f"{role}_column": (str, f"--{role}-column", f"The table's name for its {role} column.")
    for role in ("image", "patient", "label", "magnification", "group")
}
TABLE_FLAGS: Flags = {
    **COLUMN_FLAGS,
    "mask_column": (str, "--mask-column", "For scans: the column of their masks, as NIfTI, RTSTRUCT or DICOM SEG."),
    "sequence_column": (str, "--sequence-column", "For scans: the column that tells a patient's sequences apart."),
    "image_root": (Path, "--image-root", "Where a table's paths start. Default: the table's folder."),
    "missing_files": (str, "--missing-files", "Rows whose file is missing: error (the default) or exclude."),
    "unit": (list[str], "--unit", "What has the label and is scored, if not the patient: a column, or image."),
    "orientation": (str, "--orientation", "How volumes are sliced: axial (the default), coronal or sagittal."),
    "patient_pattern": (str, "--patient-pattern", "A regular expression that finds the patient's id in a path."),
    "patients": (Path, "--patients", "A second table, one row a patient, with the label or other columns."),
    "patients_id_column": (str, "--patients-id-column", "Its patient column, if that has another name."),
    **FILE_FLAGS,
}
COMPARED_TABLE_FLAGS: Flags = {
    **{key: COLUMN_FLAGS[key] for key in ("patient_column", "label_column", "group_column")},
    "fold_column": (str, "--fold-column", "The table's name for its fold column, or none."),
    "group_by": (str, "--group-by", "What the statistics count: group (the default) or patient."),
    **FILE_FLAGS,
}
DATA_HELP = "A table of images, folders laid out as label/patient/image, or BreakHis."
SET_HELP = "Any config key, with a YAML value: top_k=5, search.trials=12, arms.NAME.epochs=10. Repeatable."
SET_FLAG: Flags = {"assignments": (list[str], "--set", SET_HELP)}
METAVARS = {"assignments": "KEY=VALUE"}
DATA_FLAGS: Flags = {
    "data": (Path, "--data", f"{DATA_HELP} Default: $CVRUNNER_DATA."),
    "config": (
        Path,
        "--config",
        "A YAML file of settings, or laptop, paper, confirmatory or search. Flags override it.",
    ),
    **SET_FLAG,
    "group_by": (str, "--group-by", "What no split may cut: group (the default), patient, or a column of sites."),
    "duplicates": (str, "--duplicates", "Patients who share identical images: join their groups (default) or report."),
}
OPERATING_POINT_HELP = (
    "What a threshold is chosen for: sensitivity=0.9, specificity=0.9, youden or threshold=0.3. With grades, as in "
    "sensitivity=0.9,grade=2 for grade 2 or above. Repeatable."
)
SHARED_FLAGS: dict[str, Flags] = {
    "Data": {
        **DATA_FLAGS,
        "defaults": (str, "--defaults", "general, or study: the BreakHis study's recipe. Default: by the cohort."),
        "out": (Path, "--out", "Run folder; repeat the command to carry on in it. Default: results/COMMAND."),
        "splits": (list[Path], "--splits", "Your own splits: a file, one a fold (repeat the flag), or their folder."),
        "fold_column": (str, "--fold-column", "The split file's column of folds or roles."),
        "examples": (bool, "--examples/--no-examples", "Keep example images for the report. Default: yes."),
        "report": (bool, "--report/--no-report", "Write the report, and not only print the results. Default: yes."),
        "patient_ids": (bool, "--patient-ids", "Name patients in the page, the Word file and the figures."),
        "track": (list[str], "--track", "Also send curves and metrics to tensorboard or mlflow. Repeatable."),
    },
    "Tables": TABLE_FLAGS,
    "Labels": {
        **OUTCOME_FLAGS,
        "targets": (list[str], "--target", "One of several label columns, or findings, to benchmark. Repeatable."),
    },
    "Analysis": {
        **VERDICT_FLAGS,
        "subgroup": (list[str], "--subgroup", "A column, such as sex, for results by subgroup. Repeatable."),
        "characteristics": (list[str], "--characteristic", "A column, such as age, for Table 1. Repeatable."),
        "operating_point": (list[str], "--operating-point", OPERATING_POINT_HELP),
        "permutations": (
            int,
            "--permutations",
            "Test each probe or arm of columns against so many shuffles of labels.",
        ),
        "methods": (list[str], "--method", "A rule that makes one probability of a patient's images. Repeatable."),
        "primary_method": (str, "--primary-method", "The method that the report leads with. Default: recalibrated."),
        "calibration": (str, "--calibration", "affine (the default), or temperature: without an intercept."),
    },
    "Training": {
        "backbones": (
            list[str],
            "--backbone",
            "A timm name, hf:OWNER/NAME, monai:NAME, a name such as uni, a folder or ARCHITECTURE=FILE. Repeatable.",
        ),
        "features": (Path, "--features", "A folder with a file of features for each row, in place of a backbone."),
        "columns": (list[str], "--columns", "A column, or a pattern such as 'original_*', to study alone. Repeatable."),
        "max_bag_size": (int, "--max-bag-size", "The most instances of a bag in one training step. Default: 512."),
        "trust_remote_code": (bool, "--trust-remote-code", TRUST_HELP),
        "frozen": (bool, "--frozen/--no-frozen", "Embed each image once and fit regressions."),
        "learner": (str, "--learner", "Over features or slices: mil, mean_pool, max_pool, clam or transmil."),
        "merge_bags": (bool, "--merge-bags", "Make one bag of each patient's slides."),
        "joint": (bool, "--joint", "Train one network for all targets."),
        "penalty": (str, "--penalty", "The L2 penalty of probes and columns: auto chooses it, and 0 is none."),
        "pretrained": (bool, "--pretrained/--no-pretrained", "Start from pretrained weights. Default: yes."),
        "select": (str, "--select", "Primary and secondary backbone: listed (the first two) or validation."),
        "epochs": (int, "--epochs", "The most epochs a fit trains. Default: 30."),
        "learning_rate": (float, "--learning-rate", "Default: 1e-4."),
        "batch_size": (int, "--batch-size", "Default: 32."),
        "schedule": (str, "--schedule", "plateau (stops early; the default) or cosine (fixed length)."),
        "structure": (list[str], "--structure", "For scans: the name or the label of a part of the mask. Repeatable."),
        "window": (str, "--window", "For CT: brain, liver, soft_tissue, mediastinum, lung or bone."),
        "slices": (str, "--slices", "What a 2-D backbone sees of a scan: all, largest or three_planes."),
        "image_size": (int, "--image-size", "Side of the network's input, in pixels. Default: 224."),
        "framing": (str, "--framing", "whole (the default) sees all of an image, and crop its centre."),
        "seed": (int, "--seed", "Seed of the splits and the training. Default: 42."),
    },
    "Machines": {
        "executor": (str, "--executor", "ray (the default), or inline: in this process, without Ray."),
        "address": (str, "--address", "A Ray cluster: HOST:PORT or auto. Default: $RAY_ADDRESS, else a private Ray."),
        "gpus_per_fit": (
            float,
            "--gpus-per-fit",
            "0.5 packs two fits on one GPU, and 4 trains one on four. Default: 1.",
        ),
        "cpus_per_fit": (int, "--cpus-per-fit", "Threads of each fit. Default: a share of the node."),
        "max_concurrent_fits": (int, "--max-concurrent-fits", "Default: as many as the machines hold."),
        "wait_minutes": (float, "--wait-minutes", "How long to wait for a node before giving up. Default: 30."),
    },
}
FOLD_FLAGS: Flags = {
    "folds": (int, "--folds", "Outer folds. Default: 5."),
    "repeats": (int, "--repeats", "Default: 3."),
    "inner_folds": (int, "--inner-folds", "Members of each fold. Default: 4."),
    "leave_one_out": (str, "--leave-one-out", "A column of sites: hold out each in turn, in place of --folds."),
    "date_column": (str, "--date-column", "For temporal validation, in place of --folds: a column of dates or years."),
    "hold_out_from": (str, "--hold-out-from", "Hold out the patients first seen from this date on: 2021-01-01."),
    "hold_out_latest": (float, "--hold-out-latest", "Or hold out this share of the patients, the latest: 0.3."),
}
ADDITION_FLAGS: Flags = {
    **{key: SHARED_FLAGS["Analysis"][key] for key in ("subgroup", "operating_point")},
    "primary_metric": (str, "--primary-metric", "A second metric for verdicts. The declared one stays the primary."),
    "patients": (Path, "--patients", "A table of further columns about the patients, for Table 1 and --subgroup."),
    "patients_id_column": TABLE_FLAGS["patients_id_column"],
    **FILE_FLAGS,
}
AUDIT_FLAGS: Flags = {
    "backbones": (list[str], "--backbone", "The frozen backbone. Default: resnet50.a1_in1k."),
    **{
        key: SHARED_FLAGS["Training"][key]
        for key in ("features", "columns", "pretrained", "structure", "window", "image_size", "framing", "seed")
    },
    **{key: FOLD_FLAGS[key] for key in ("folds", "repeats")},
}
SLIDE_FLAGS: Flags = {
    "data": (Path, "--data", "A table of slides, a folder of them, or one slide."),
    "image_column": COLUMN_FLAGS["image_column"],
    "image_root": TABLE_FLAGS["image_root"],
    **FILE_FLAGS,
    "config": (Path, "--config", "A YAML file of settings, such as `pooling` or `precision`. Flags override it."),
    **SET_FLAG,
}
BACKBONE_FLAGS: Flags = {
    "backbones": (list[str], "--backbone", "The network that embeds the tiles, named as for cv."),
    **{key: SHARED_FLAGS["Training"][key] for key in ("pretrained", "image_size")},
    "trust_remote_code": (bool, "--trust-remote-code", "Run the Python code that comes with the model."),
}
# What to do instead of repeating a flag
ADVICE_ON_REPEATS = {"data": "A second table, with one row a patient, is given as --patients."}


def with_flags(panels: dict[str, Flags]) -> Callable[[Any], Any]:
    """Gives a command that takes `**settings` the signature that Typer reads."""

    def decorate(command: Any) -> Any:
        declared = [each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD]
        added = [
            inspect.Parameter(
                key,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[
                    kind | None,
                    typer.Option(
                        flag, help=escape(text), metavar=METAVARS.get(key), rich_help_panel=panel, show_default=False
                    ),
                ],
            )
            for panel, flags in panels.items()
            for key, (kind, flag, text) in flags.items()
        ]
        command.__signature__ = inspect.Signature(declared + added)
        command.__annotations__ = {each.name: each.annotation for each in declared + added}
        return command

    return decorate


def require_single_values(parameters: Iterable[object], arguments: Sequence[str]) -> None:
    """Refuses two different values for a flag that takes one, because Typer would silently keep the last."""
    options = {
        flag: option
        for option in parameters
        if isinstance(option, TyperOption)
        for flag in (*option.opts, *option.secondary_opts)
    }
    given, words = defaultdict(list), iter(arguments)
    for word in takewhile(lambda each: each != "--", words):
        flag, equals, value = word.partition("=")
        if option := options.get(flag):
            given[option].append(flag if option.is_flag else value if equals else next(words, ""))
    for option, values in given.items():
        if option.multiple or len(distinct := list(dict.fromkeys(values))) == 1:
            continue
        if option.is_flag:
            raise InputError(f"{' and '.join(distinct)} contradict each other. Give one of them.")
        listed = truncated_list(f"'{value}'" for value in distinct)
        advice = ADVICE_ON_REPEATS.get(str(option.name), "Give it once.")
        raise InputError(f"{option.opts[0]} takes one value, but was given {len(distinct)}: {listed}. {advice}")
