"""run.json: what was asked for, on what data, with which software."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from cvrunner.aggregation.arm_set import ArmSet
from cvrunner.aggregation.column_model import USUAL_PENALTY
from cvrunner.aggregation.rules.interface import Traits
from cvrunner.backbones.backbone import Backbone
from cvrunner.cohort.cohort import Exclusion
from cvrunner.config.config import Config
from cvrunner.config.training import Training
from cvrunner.core.model_ids import PAIR, Design, ModelId, Pair
from cvrunner.core.urls import url_of
from cvrunner.sources.scaling import IntensityScale
from cvrunner.targets import DEFAULT_KIND, make_target
from cvrunner.targets.interface import Target
from cvrunner.targets.penalty import Penalty

FORMAT_VERSION = 3


class Recorded(BaseModel):
    model_config = ConfigDict(frozen=True)


class FindingRecord(Recorded):
    check: str
    found: bool
    text: str
    checked: bool = True
    advice: str = ""


class ArmText(Recorded):
    """An arm's input and learner wrote this of themselves when it ran. `InputText` explains the first fields."""

    model: str
    source: str
    preparation: list[str]
    training: list[str]
    size: str
    normalisation: str
    noun: str
    definition: str
    advice: str


class ArmRecord(Recorded):
    """An arm of columns alone has no input, and leaves the fields after `penalty` at their defaults."""

    learner: str = "columns"
    description: str = "a regression on columns"
    columns: list[str] = []  # of the cohort's tables
    penalty: Penalty = USUAL_PENALTY  # of the regression on those
    input: str | None = None
    reads_image_files: bool = False
    provenance: dict[str, Any] = {}
    epochs: int = 0  # the most that a fit trained
    settings: Training | None = None  # as they were settled; see `settings_of`
    text: ArmText | None = None
    code: str = ""  # the hash of a user's model


class FoldRecord(Recorded):
    name: str
    repeat: int
    fold: int
    fits: list[dict[str, str]]  # for each member, each arm's name to the key of its fit
    searches: dict[str, str] = {}
    training_groups: int | None = None
    share: float = 1  # of its training groups; less only on a learning curve
    site: str | None = None  # the one that it holds out, under `leave_one_out`


class PermutationRecord(Recorded):
    """This is the permutation test of one arm."""

    method: str
    metric: str
    batches: list[str] = []  # the names of its stored scores, in order
    groups_unmoved: int = 0  # which are like no other, and so keep their labels
    why_untested: str = ""


class RunRecord(Recorded):
    """A field with a default is missing from the oldest folders."""

    format_version: int = FORMAT_VERSION  # stays first: a run.json that was cut short is recognised by it
    begun_in_format: int = FORMAT_VERSION  # whose keys and seeds the run keeps
    identity: str  # changes with anything that changes the report's numbers
    design: Design
    started: str
    config: Config
    working_directory: Path | None = None  # of the command
    data_fingerprint: str
    intake_fingerprint: str = ""  # while this stays the same, the images need not be decoded to be known
    classes: tuple[str, ...]
    kind: str = DEFAULT_KIND
    target_settings: dict[str, Any] = {}
    label_words: list[str] = []
    spellings: dict[str, str] = {}  # the user's letter case of classes, columns and image types, where it differs
    site_column: str | None = None
    is_table_alone: bool = False
    characteristics: list[str] = []  # the columns that the config names for Table 1
    synthetic: bool
    bit_depth: int
    notes: list[str]
    left_out: list[Exclusion] = []
    audit: list[FindingRecord] = []
    backbones: dict[str, Backbone]  # by the name of each arm that has one
    arms: dict[str, ArmRecord]
    rules: dict[str, Traits]
    precision: str
    primary: str
    primary_comparisons: list[Pair]
    declared_before_training: bool
    folds: list[FoldRecord]
    curve_folds: list[FoldRecord] = []
    first_held_out_date: str | None = None  # of a temporal validation
    permutations: dict[str, PermutationRecord] = {}  # by arm
    packages: dict[str, str]
    hardware: dict[str, Any]

    @property
    def target(self) -> Target:
        return make_target(self.kind, self.classes, self.target_settings)

    @property
    def printed_names(self) -> dict[str, str]:
        """These are the config's `labels`, over the user's own spelling of the classes and columns."""
        labels, models = self.config.labels, {*self.arms, *self.rules}
        spelt = {name: labels.get(text, text) for name, text in self.spellings.items() if name not in models}
        return spelt | labels

    @property
    def is_temporal(self) -> bool:
        return self.first_held_out_date is not None

    @property
    def primary_metric(self) -> str:
        """The verdicts rest on the metric of this name."""
        name = self.target.primary_metric(self.config.primary_metric)
        return name if len(self.folds) > 1 else name.removesuffix("_per_fold")

    def leading_model(self, arm: str, models: Collection[ModelId]) -> ModelId:
        """Returns the model that stands for an arm: that of the primary method if the arm has it, and else `mean`."""
        return model if (model := (arm, self.config.primary_method or "mean")) in models else (arm, "mean")

    def primary_model(self, models: Collection[ModelId]) -> ModelId:
        """Returns the model that the report leads with. The primary method may be one that joins two arms."""
        joint = PAIR, self.config.primary_method or "mean"
        return joint if joint in models else self.leading_model(self.primary, models)

    @property
    def arm_set(self) -> ArmSet:
        with_columns = [name for name, arm in self.arms.items() if arm.columns]
        without_images = [name for name in self.arms if name not in self.trained_arms]
        return ArmSet(list(self.arms), with_columns, without_images, self.config.select == "validation")

    @property
    def trained_arms(self) -> list[str]:
        """These arms train a model on the cohort's rows. The others have only columns."""
        return [name for name, arm in self.arms.items() if arm.input]

    @property
    def has_image_files(self) -> bool:
        """Whether the cohort's rows named image files, rather than being the ids of stored features."""
        return not (self.trained_arms or self.is_table_alone) or any(
            arm.reads_image_files for arm in self.arms.values()
        )

    @property
    def _of_stored_features(self) -> list[ArmText]:
        return [arm.text for arm in self.arms.values() if arm.text and not arm.reads_image_files]

    @property
    def row_noun(self) -> str:
        """The run's files call a row of the cohort by this word, such as image or bag."""
        return next((text.noun for text in self._of_stored_features), "row" if self.is_table_alone else "image")

    @property
    def row_definition(self) -> str:
        """This sentence explains `row_noun`. It is empty where the word needs none."""
        return next((text.definition for text in self._of_stored_features), "")

    def locate(self, path: Path | None) -> Path | None:
        """Returns a path of the config. If it is gone, the project may have moved, and this be its folder now."""
        if path and url_of(path):
            return path
        if path and self.working_directory and not path.exists() and path.is_relative_to(self.working_directory):
            moved = path.relative_to(self.working_directory)
            return moved if moved.exists() else path
        return path

    def settings_of(self, arm: str) -> Training:
        """Returns what the arm trained with: its own keys, the config's, and its learner's and backbone's defaults."""
        return self.arms[arm].settings or self.config

    def precision_of(self, arm: str) -> str:
        return self.settings_of(arm).precision_under(self.precision)

    @property
    def scale(self) -> IntensityScale:
        return self.config.intensity.scale if self.config.intensity else IntensityScale(self.bit_depth)
