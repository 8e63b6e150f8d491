"""Every setting of a run, in one model that rejects unknown keys."""

import codecs
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, ValidationInfo, field_validator, model_validator

from cvrunner.aggregation.rules import RULES, default_methods
from cvrunner.aggregation.rules.users_rules import checked_rule, installed_names, is_rule
from cvrunner.cohort.dates import iso_date
from cvrunner.cohort.follow_up import horizon_parts
from cvrunner.config.fields import (
    AnyCase,
    AsText,
    DeclaredComparison,
    Intensity,
    LocalPath,
    NoBucket,
    OneOrMore,
    Settings,
    Spelt,
    Words,
    as_list,
    located,
)
from cvrunner.config.operating_point import OperatingPoint, OperatingPoints
from cvrunner.config.targets import MAX_TARGETS, target_entry
from cvrunner.config.training import ArmSettings, Normalisation, Range, Search, Training
from cvrunner.config.users_model import checked_model, installed_models
from cvrunner.config.volumes import Channel
from cvrunner.core.code_fingerprint import code_fingerprint
from cvrunner.core.errors import InputError
from cvrunner.core.model_ids import Design
from cvrunner.core.phrases import did_you_mean
from cvrunner.targets import DEFAULT_KIND, TARGETS, target_type

STUDY_BACKBONES = [
    "swin_small_patch4_window7_224.ms_in1k",
    "resnet50.a1_in1k",
    "efficientnet_b0.ra_in1k",
    "densenet121.ra_in1k",
]

MAX_ARMS = 64
MAX_GPUS_PER_FIT = 64
MAX_PERMUTATIONS = 10_000
MAX_DESCRIBED = 200  # columns of subgroups, and of Table 1
STORED = {"stored": True}  # the validation context of a run's own config


class Config(Training):
    """A config holds every setting of a command. `make config-reference` publishes its descriptions."""

    # The keys below have the BreakHis study's defaults. plan/defaults.py fills in those of other cohorts.
    defaults: Annotated[Literal["auto", "study", "general"], AnyCase] = Field(
        "auto",
        description="`general`, or `study` for the BreakHis study's recipe. `auto` chooses `study` for a folder of "
        "BreakHis.",
    )

    # Cohort
    data: LocalPath | None = Field(None, description="A table or a folder of images. Default: `$CVRUNNER_DATA`.")
    out: LocalPath | None = Field(None, description="The run folder. Default: `results/cv` or `results/fixed-split`.")
    group_by: Annotated[str, AnyCase] = Field(
        "group", description="What no split may cut: `group`, `patient`, or a column of sites."
    )
    sheet: Annotated[str | None, AsText] = Field(None, description="The workbook's sheet.")
    encoding: str | None = Field(None, description="The encoding of every text table, such as `gbk`.")
    patients: LocalPath | None = Field(None, description="A second table, with one row a patient.")
    patients_id_column: Annotated[str | None, AsText] = Field(None, description="The id column of `patients`.")
    patients_sheet: Annotated[str | None, AsText] = Field(None, description="The sheet of `patients`.")
    patient_pattern: Annotated[str, StringConstraints(strip_whitespace=False)] | None = Field(
        None, description="A regular expression that finds the patient's id in a path."
    )
    unit: Words = Field([], description="What carries the label, if not the patient: columns, or `image`.")
    positive: Words = Field([], description="The labels that count as 1, if not evident.")
    negative: Words = Field([], description="The labels that count as 0.")
    exclude: Words = Field([], description="The labels whose rows are left out.")
    label_separator: Annotated[str, StringConstraints(strip_whitespace=False, min_length=1)] | None = Field(
        None, description="What parts several labels in one cell."
    )
    blank_labels: Annotated[Literal["error", "exclude"], AnyCase] = Field(
        "error", description="`exclude` leaves out the rows without a label."
    )
    missing_files: Annotated[Literal["error", "exclude"], AnyCase] = Field(
        "error", description="`exclude` leaves out the rows whose file is missing."
    )
    image_root: LocalPath | None = Field(None, description="Where the table's paths start. Default: its folder.")
    image_column: Annotated[str | None, AsText] = Field(None, description="The column of files, if not `image`.")
    patient_column: Annotated[str | None, AsText] = Field(None, description="The column of ids, if not `patient`.")
    label_column: Annotated[str | None, AsText] = Field(None, description="The column of labels, if not `label`.")
    magnification_column: Annotated[str | None, AsText] = Field(
        None, description="The column of magnifications or views, if not `magnification`."
    )
    group_column: Annotated[str | None, AsText] = Field(
        None, description="The column of patients who stay together, if not `group`."
    )
    mask_column: Annotated[str | None, AsText] = Field(None, description="The column of each scan's mask.")
    sequence_column: Annotated[str | None, AsText] = Field(
        None, description="The column that tells a patient's sequences or phases apart."
    )
    point_columns: Words = Field([], description="Three columns: a point's x, y and z in millimetres.")
    duplicates: Annotated[Literal["join", "report"], AnyCase] = Field(
        "join", description="`join` makes one group of patients who share identical images; `report` does not."
    )
    intensity: Intensity | None = Field(None, description="How values become 8-bit pixels. Default: from the images.")
    orientation: Annotated[Literal["axial", "coronal", "sagittal"] | None, AnyCase] = Field(
        None, description="How a volume is sliced: `axial` (the default), `coronal` or `sagittal`."
    )
    outcome: Annotated[str, AnyCase, AfterValidator(lambda kind: target_type(kind).kind)] = Field(
        DEFAULT_KIND, description="`binary`, `multiclass`, `ordinal`, `survival` or `continuous`."
    )
    classes: Words = Field([], description="The classes in their order.")
    time_column: Annotated[str | None, AsText] = Field(
        None, description="The time to the event or the last contact, if not `time`."
    )
    event_column: Annotated[str | None, AsText] = Field(None, description="The column of events, if not `event`.")
    start_column: Annotated[str | None, AsText] = Field(
        None, description="The first date, if `time_column` holds dates."
    )
    time_unit: Annotated[Literal["days", "weeks", "months", "years"] | None, AnyCase] = Field(
        None, description="`days`, `weeks`, `months` or `years`. Default: as the column's name says."
    )
    horizon: float | str | None = Field(None, description="The time at which the risk is wanted, such as `5 years`.")
    event: Words = Field([], description="The values that mean an event, if not evident.")
    censored: Words = Field([], description="The values that mean no event.")
    where: dict[Annotated[str, AsText], Annotated[Words, Field(min_length=1)]] = Field(
        {}, description="The rows to keep, as in `{cancer: [KIRC, KIRP]}`."
    )
    targets: Annotated[list[Annotated[Any, AfterValidator(target_entry)]], OneOrMore] = Field(
        [], max_length=MAX_TARGETS, description="Several labels, for a benchmark."
    )

    # Splits
    splits: Annotated[list[LocalPath], OneOrMore] = Field([], description="Files of your own splits.")
    splits_sheet: Annotated[str | None, AsText] = Field(None, description="The sheet of `splits`.")
    fold_column: Annotated[str | None, AsText] = Field(None, description="The column of folds or roles in `splits`.")
    leave_one_out: Annotated[str | None, AsText] = Field(None, description="A column of sites, each held out in turn.")
    date_column: Annotated[str | None, AsText] = Field(None, description="A column of dates, for temporal validation.")
    hold_out_from: Annotated[str | None, AsText] = Field(None, description="The first date that is held out.")
    hold_out_latest: float | None = Field(
        None, gt=0, lt=1, description="The share of the latest patients that is held out."
    )
    seed: int = Field(42, ge=0, lt=2**32, description="The seed of the splits, the training and the bootstrap.")
    folds: int = Field(5, ge=2, le=100, description="The outer folds of `cv`, at most 100.")
    repeats: int = Field(3, ge=1, le=100, description="The repeats of `cv`, at most 100.")
    inner_folds: int = Field(4, ge=2, le=100, description="The members of each fold, at most 100.")
    train_fraction: float = Field(0.70, gt=0, lt=1, description="The share that `fixed-split` trains on.")
    validation_fraction: float = Field(0.15, gt=0, lt=1, description="The share that `fixed-split` validates on.")

    # Arms
    backbones: Annotated[list[str], OneOrMore] = Field(
        default_factory=list,
        max_length=MAX_ARMS,
        description="Models, as the short form of `arms`. Default: the BreakHis study's four, or its first two for "
        "`cv`.",
    )
    arms: Annotated[list[ArmSettings], OneOrMore] = Field(
        default_factory=list,
        max_length=MAX_ARMS,
        description="What is compared, each with its own input and training keys.",
    )
    models: list[Any] = Field([], exclude=True, description="From Python: your own models.")
    select: Annotated[Literal["listed", "validation"], AnyCase] = Field(
        "listed", description="How the primary and secondary arms are chosen: `listed` or `validation`."
    )
    learning_curve: Annotated[list[Annotated[float, Field(gt=0, le=1)]], OneOrMore] = Field(
        [], max_length=20, description="Shares of the training groups to train on as well."
    )

    # Analysis
    rules: Annotated[list[Annotated[Any, AfterValidator(checked_rule)]], OneOrMore] = Field(
        [], exclude=True, description="From Python: your own rules, added to `methods`."
    )
    methods: Annotated[list[Annotated[str, AnyCase]], OneOrMore] = Field(
        default_factory=lambda: default_methods(target_type(DEFAULT_KIND)),
        description="The aggregation methods; `mean` is always included. Default: most that suit the outcome.",
    )
    # Under the study's defaults, None stands for `mean`.
    primary_method: Annotated[str | None, AnyCase] = Field(
        None, description="The method that the report leads with. Default: `recalibrated`."
    )
    top_k: int = Field(3, ge=1, description="How many images the method `top_k` averages.")
    calibration: Annotated[Literal["temperature", "affine"], AnyCase] = Field(
        "temperature", description="`affine`, or `temperature`, which has no intercept."
    )
    grade_rule: Annotated[Literal["likeliest", "cut_points"], Spelt] = Field(
        "likeliest", description="How a grade is chosen: `cut_points` or `likeliest`."
    )
    operating_point: OperatingPoints = Field(
        [],
        description="The threshold, if not 0.5: `{sensitivity: 0.9}`, `{specificity: 0.9}`, `youden`, `{threshold: "
        "0.3}`, or a list.",
    )
    prevalence: float | None = Field(
        None, gt=0, lt=1, description="Another prevalence at which to give predictive values."
    )
    subgroup: Words = Field([], max_length=MAX_DESCRIBED, description="Columns for results by subgroup.")
    characteristics: Words = Field([], max_length=MAX_DESCRIBED, description="Columns for Table 1.")
    # The target checks this key and the next.
    primary_metric: Annotated[str | None, AnyCase] = Field(
        None, description="What verdicts rest on. Default: `brier`, `rps` for grades, or `mse` for measurements."
    )
    margin: float | None = Field(
        None, gt=0, description="A difference in the primary metric that is too small to matter."
    )
    refits: bool = Field(True, description="False skips the refits that the jackknife needs.")
    permutations: int = Field(
        0, ge=0, le=MAX_PERMUTATIONS, description="Up to 10,000 shuffles of the labels, for a permutation test."
    )
    primary_comparisons: Annotated[list[DeclaredComparison], OneOrMore] = Field(
        [], description="Your questions: a list of `{method: ARM/METHOD, reference: ARM/METHOD}`."
    )
    ece_bins: int = Field(5, ge=2, le=100, description="The bins of the calibration error and curves.")

    # What the run folder keeps
    keep_weights: Annotated[Literal["first_repeat", "all", "none"], AnyCase] = Field(
        "first_repeat",
        description="Whose weights stay, for `predict`: `first_repeat`, `all` or `none`. Probes always keep their "
        "coefficients.",
    )
    examples: bool = Field(True, description="False keeps patients' images out of the report and the run folder.")
    report: bool = Field(True, description="False only prints the results. `cvrunner report` writes the report later.")
    figures: bool = Field(True, description="False writes only the tables and the page.")
    patient_ids: bool = Field(
        False, description="True names patients in the page, the Word file, LaTeX and the figures."
    )
    labels: dict[Annotated[str, AsText], Annotated[str, AsText]] = Field(
        {}, description="Printed names for arms, methods and classes, as in `{dino: Frozen DINOv2}`."
    )
    track: Annotated[list[Annotated[Literal["tensorboard", "mlflow"], AnyCase]], OneOrMore] = Field(
        [], description="`tensorboard` or `mlflow`."
    )
    # It may hold a password.
    mlflow_uri: str | None = Field(
        None, exclude=True, description="MLflow's server or database. It is not stored in the run."
    )

    # Where it runs
    executor: Annotated[Literal["ray", "inline"], AnyCase] = Field(
        "ray", description="`inline` runs in this process, without Ray."
    )
    address: str | None = Field(None, description="A Ray cluster: `HOST:PORT` or `auto`.")
    gpus_per_fit: float | None = Field(
        None, ge=0, le=MAX_GPUS_PER_FIT, description="0.5 packs two fits on one GPU, and 4 trains one on four."
    )
    cpus_per_fit: int | None = Field(None, ge=1, description="The threads of each fit.")
    max_concurrent_fits: int | None = Field(None, ge=1, description="The most fits at a time.")
    pack_gpus: bool = Field(False, description="True chooses how many fits share a GPU.")
    images_on_gpu: bool = Field(False, description="True keeps the decoded images on the GPU.")
    cudnn_benchmark: bool = Field(False, description="True lets cuDNN choose its fastest algorithms.")
    compile: Annotated[Literal["never", "auto", "always"], AnyCase] = Field(
        "never", description="Whether networks are compiled: `never`, `auto` or `always`."
    )
    cache: Annotated[Path, NoBucket] | None = Field(
        None, description="A local folder that shares frozen backbones' embeddings between runs."
    )
    retries: int = Field(3, ge=0, le=100, description="How often a failed task is tried again.")
    wait_minutes: float = Field(30, gt=0, description="How long to wait for a node.")

    @model_validator(mode="before")
    @classmethod
    def _rules_among_methods(cls, values: Any) -> Any:
        """From Python, a user's rule may stand in `methods` itself."""
        methods = as_list(values.get("methods")) if isinstance(values, dict) else []
        if not (own := list(filter(is_rule, methods))):
            return values
        return values | {
            "methods": [each for each in methods if not is_rule(each)],
            "rules": [*as_list(values.get("rules")), *own],
        }

    @model_validator(mode="before")
    @classmethod
    def _models_among_learners(cls, values: Any) -> Any:
        """From Python, a user's model may stand as the `learner` itself."""
        if not isinstance(values, dict):
            return values
        models = {each.name: each for each in map(checked_model, as_list(values.get("models")))}

        def named(settings: Any) -> Any:
            if not isinstance(settings, dict) or isinstance(settings.get("learner"), str | int | float | None):
                return settings
            model = checked_model(settings["learner"])
            if code_fingerprint(models.setdefault(model.name, model)) != code_fingerprint(model):
                raise ValueError(f"two different models are called {model.name}")
            return settings | {"learner": model.name}

        arms = {"arms": list(map(named, as_list(values["arms"])))} if "arms" in values else {}
        return named(values) | arms | ({"models": list(models.values())} if models else {})

    @model_validator(mode="before")
    @classmethod
    def _columns_as_an_arm(cls, values: Any) -> Any:
        """A study of a table alone may give its `columns` without an arm around them."""
        if not isinstance(values, dict) or "columns" not in values:
            return values
        if others := [key for key in ("arms", "backbones", "features") if values.get(key)]:
            raise ValueError(
                f"`columns` is the short form of one arm. To have `{others[0]}` too, list all under `arms`"
            )
        arm = {key: values[key] for key in ("columns", "categorical") if key in values}
        return {key: value for key, value in values.items() if key not in arm} | {"arms": [{"name": "columns"} | arm]}

    @field_validator("data", "patients", mode="before")
    @classmethod
    def _only_one(cls, given: Any, info: ValidationInfo) -> Any:
        return only_one(given, str(info.field_name)) if isinstance(given, list | tuple) else given

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            return name and codecs.lookup(name).name.removesuffix("-sig")
        except LookupError:
            raise ValueError(f"there is no encoding '{name}'. Some are utf-8, gbk, shift_jis and cp1251") from None

    @field_validator("horizon")
    @classmethod
    def _is_a_time(cls, horizon: float | str | None) -> float | str | None:
        if horizon is None:
            return None
        number, unit = horizon_parts(horizon)
        return f"{number:g} {unit}" if unit else number

    @field_validator("hold_out_from")
    @classmethod
    def _is_a_date(cls, text: str | None) -> str | None:
        return text and iso_date(text, "hold_out_from")

    @field_validator("patient_pattern")
    @classmethod
    def _valid_pattern(cls, pattern: str | None) -> str | None:
        try:
            return pattern and re.compile(pattern).pattern
        except re.error as error:
            raise ValueError(f"patient_pattern is no regular expression: {error}") from None

    @field_validator("methods")
    @classmethod
    def _known_methods(cls, names: list[str], info: ValidationInfo) -> list[str]:
        if info.context == STORED:  # a run opens without its rules
            return names
        names, known = [each.strip() for name in names for each in name.split(",")], [rule.name for rule in RULES]
        if not set(names) <= set(known):
            known += [*(rule.name for rule in info.data.get("rules", [])), *installed_names()]
        for name in names:
            if name not in known:
                raise ValueError(f"there is no method '{name}'. {did_you_mean(name, known)}")
        # Every comparison needs `mean` as its reference.
        return [name for name in dict.fromkeys(known) if name in {*names, "mean"}]

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.train_fraction + self.validation_fraction >= 1:
            raise ValueError("train_fraction and validation_fraction must sum to less than 1, to leave test patients")
        if self.executor == "inline" and self.address not in (None, "", "local"):
            raise ValueError("`executor: inline` runs in this process, so it cannot use an address")
        if len(self.point_columns) not in (0, 3):
            raise ValueError("point_columns names three columns, of x, y and z in millimetres")
        if self.mlflow_uri and "mlflow" not in self.track:
            raise ValueError("mlflow_uri needs `track: mlflow`")
        if self.gpus_per_fit and self.gpus_per_fit > 1 and self.gpus_per_fit % 1:
            raise ValueError("gpus_per_fit is a share of one GPU, or a whole number of them")
        if self.pack_gpus and self.gpus_per_fit is not None:
            raise ValueError("pack_gpus chooses gpus_per_fit, so set only one of them")
        if self.arms and self.backbones:
            raise ValueError("`backbones` is the short form of `arms`, so set only one of them")
        if len({arm.name.casefold() for arm in self.arms}) < len(self.arms):
            raise ValueError(f"two arms have the same name: {', '.join(arm.name for arm in self.arms)}")
        if self.leave_one_out and (
            self.splits or self.group_by not in ("group", "patient", self.leave_one_out.lower())
        ):
            raise ValueError(
                "leave_one_out makes the folds, so it goes with neither `splits` nor other sites in `group_by`"
            )
        return self

    @model_validator(mode="after")
    def _has_one_cut(self) -> Self:
        cuts = [key for key in ("hold_out_from", "hold_out_latest") if getattr(self, key)]
        if cuts and not self.date_column:
            raise ValueError(f"`{cuts[0]}` needs the patients' dates: name their column with --date-column")
        if self.date_column and len(cuts) != 1:
            raise ValueError(
                "--date-column goes with exactly one of --hold-out-from, such as 2021-01-01, and --hold-out-latest, "
                "such as 0.3"
            )
        if self.date_column and (self.splits or self.leave_one_out):
            raise ValueError("--date-column makes the split, so it goes with neither `splits` nor `leave_one_out`")
        return self

    @model_validator(mode="after")
    def _labels_suit_the_outcome(self) -> Self:
        if self.targets:  # each of which takes the keys that suit it
            return self
        label_keys = target_type(self.outcome).label_keys
        if self.classes and "classes" not in label_keys:
            raise ValueError(
                "--classes goes with --outcome multiclass or ordinal. Of two classes, name one by --positive"
            )
        for key in ("positive", "negative", "label_separator"):
            if getattr(self, key) and key not in label_keys:
                raise ValueError(f"`{key}` makes two classes, so it cannot go with --outcome {self.outcome}")
        for other in TARGETS:
            if keys := [key for key in other.label_keys if getattr(self, key) and key not in label_keys]:
                own = ", ".join(f"--{key.replace('_', '-')}" for key in label_keys if key.endswith("_column"))
                raise ValueError(f"`{keys[0]}` goes with --outcome {other.kind}. A {self.outcome} outcome takes {own}")
        if self.start_column and self.time_unit not in (None, "days"):
            raise ValueError("the time between two dates is in days, so `start_column` goes with no other `time_unit`")
        return self

    def for_design(self, design: Design) -> Self:
        """Fills in the defaults that depend on the command."""
        backbones = self.backbones
        is_users = self.learner and (self.models or self.learner in installed_models())
        if not (backbones or self.arms or self.features or is_users):
            backbones = STUDY_BACKBONES[:2] if design == "cv" else STUDY_BACKBONES
        return self.model_copy(update={"backbones": backbones, "out": self.out or Path("results") / design})

    def own_keys(self, arm: str | None) -> list[str]:
        """Returns the training keys that this arm sets for itself."""
        return next((list(own.overrides) for own in self.arms if own.name == arm), [])

    def of_arm(self, name: str) -> Self:
        """Returns the config with that arm's own keys in place of the shared ones."""
        own = next((arm for arm in self.arms if arm.name == name), None)
        if not own:
            return self
        # An arm's way to name its learner, or its input, replaces the config's other way.
        replaced: dict[str, Any] = {}
        if {"frozen", "learner"} & set(own.overrides):
            replaced |= {"frozen": False, "learner": None}
        if own.backbone or (own.columns and not own.features):
            replaced["features"] = None
        return self.model_copy(update=replaced | own.overrides)

    @property
    def deciding_point(self) -> OperatingPoint | None:
        """The first operating point gives each patient's `decision`, unless it is about one of several classes."""
        return next((point for point in self.operating_point[:1] if not (point.grade or point.of_class)), None)

    @property
    def has_given_folds(self) -> bool:
        """This is true if the user's file, the sites or the dates decide who is held out, and not chance."""
        return bool(self.splits or self.leave_one_out or self.date_column)

    @property
    def out_path(self) -> Path:
        assert self.out, "`for_design` fills it in"
        return self.out


def only_one(paths: list | tuple, key: str) -> Any:
    if len(paths) > 1:
        raise InputError(
            f"--{key} was given {len(paths)} times. Give one table or folder of images as --data, and one table with a "
            "row for each patient as --patients."
        )
    return paths[0] if paths else None


def shown_settings(config: Config) -> dict[str, Any]:
    """Returns the settings without paths and addresses, which say nothing of the science, since results travel."""
    private = "data", "out", "cache", "image_root", "patients", "splits", "address", "backbones", "arms", "features"
    return {key: value for key, value in config.model_dump(mode="json").items() if key not in private}


BLOCKS: dict[str, type[Settings]] = {
    "arms": ArmSettings,
    "channels": Channel,
    "intensity": Intensity,
    "normalisation": Normalisation,
    "operating_point": OperatingPoint,
    "primary_comparisons": DeclaredComparison,
    "search": Search,
}
FORMS = {
    "intensity": "one of {depth: 12}, {window: [LOW, HIGH]} and {percentiles: [1, 99]}",
    "penalty": "auto, or a number from 0",
    "operating_point": "one of {sensitivity: 0.9}, {specificity: 0.9}, youden and {threshold: 0.3}, or a list",
}


def explain(problem: Any) -> str:
    where = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        *within, key = (part for part in problem["loc"] if isinstance(part, str))
        model = BLOCKS.get(within[-1], Range) if within else Config
        keys = [each.alias or name for name, each in model.model_fields.items()]
        return f"there is no key '{where}'. {did_you_mean(key, keys)}"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    where = "penalty" if "penalty" in problem["loc"] else where  # pydantic names each of its forms
    where = re.sub(r"^operating_point\.\d+", "operating_point", where)  # which need not have been written as a list
    return f"{where} is {FORMS[where]}" if where in FORMS else located(problem)
