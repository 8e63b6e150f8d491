"""The arms of a study, which are the things that it compares on one set of folds.

An arm's own keys stand over the config's, and those over the defaults of its learner and of its backbone.
"""

from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property, partial
from importlib.util import find_spec
from typing import Any, NamedTuple, Self

from pydantic import ValidationError

from cvrunner.cluster.resources import ranks_for
from cvrunner.cohort.scans import ScanOptions
from cvrunner.config.config import Config
from cvrunner.config.fields import located
from cvrunner.config.training import Search, Training
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import did_you_mean
from cvrunner.core.versions import require
from cvrunner.inputs import INPUTS, input_types
from cvrunner.inputs.interface import Input
from cvrunner.inputs.volumes import names_a_volume
from cvrunner.models import learner_named
from cvrunner.models.fit import FitJob, Recipe
from cvrunner.models.interface import Learner, ModelSettings
from cvrunner.targets import target_type
from cvrunner.targets.penalty import AUTO


@dataclass(frozen=True)
class Arm:
    """An arm is an input, a learner on top of it, and the settings that it trains with."""

    input: Input
    learner: Learner
    settings: Training

    @property
    def name(self) -> str:
        """The tables have it in their `backbone` column."""
        return self.input.arm

    @cached_property
    def recipe(self) -> Recipe:
        values: dict[str, Any] = {field.name: getattr(self.settings, field.name) for field in fields(Recipe)}
        values |= self.settings.augmentation(self.settings.augmentation_strength)
        parts = self.ranks * self.settings.gradient_accumulation
        values["gradient_accumulation"] = parts if self.input.trains_backbone else 1
        return Recipe(**values)

    @property
    def ranks(self) -> int:
        """So many processes train each of its fits together."""
        return ranks_for(getattr(self.settings, "gpus_per_fit", None)) if self.input.trains_backbone else 1

    @property
    def may_be_compiled(self) -> bool:
        """A CUDA graph replays one whole step."""
        return self.recipe.gradient_accumulation == 1 and not self.checkpoints_activations

    @property
    def checkpoints_activations(self) -> bool:
        return self.settings.activation_checkpointing and "activation_checkpointing" in self.uses

    @cached_property
    def model_settings(self) -> ModelSettings:
        """The learner takes the `model_arguments` that it declares, and the backbone takes the others."""
        declared = self.learner.Settings.model_fields
        given = {key: value for key, value in self.settings.model_arguments.items() if key in declared}
        try:
            return self.learner.Settings(**given)
        except ValidationError as error:
            problem = error.errors()[0]
            fault = f".{located(problem)}" if problem["loc"] else f": {problem['ctx']['error']}"
            raise InputError(f"The arm {self.name}: model_arguments{fault}") from None

    @property
    def uses(self) -> set[str]:
        """Its learner or its input reads these config keys. A `penalty` stands in place of `probe_c`."""
        return {*self.learner.uses, *self.input.keys_read} - (
            {"probe_c"} if self.settings.penalty is not None else set()
        )

    @property
    def search(self) -> Search | None:
        return self.settings.search

    def searched(self, values: dict[str, float] | None) -> Self:
        """Returns the arm with a trial's or a winner's values."""
        return replace(self, settings=self.settings.model_copy(update=values))

    @property
    def embeds(self) -> bool:
        """Whether a frozen backbone must turn its rows into features before it can be fitted."""
        return bool(self.input.backbone) and not self.input.trains_backbone

    @property
    def is_joint(self) -> bool:
        """Whether one network learns all the targets of a benchmark."""
        return self.settings.joint and "joint" in self.uses

    @property
    def stops_early(self) -> bool:
        return self.learner.stops_early(self.recipe)

    @property
    def epochs(self) -> int:
        """A fit trains for at most so many. It is 0 for a learner without epochs."""
        return self.learner.epochs(self.recipe)

    @property
    def least_epochs(self) -> int:
        return min(self.epochs, self.recipe.stop_patience + 1) if self.stops_early else self.epochs

    def profiling_job(self, run_precision: str, **options: Any) -> FitJob:
        precision = self.settings.precision_under(run_precision)
        options |= {"activation_checkpointing": self.checkpoints_activations}
        return FitJob.without_rows(self.recipe, self.model_settings, precision, **options)


class _Listed(NamedTuple):
    """This is an arm as the config lists it, with the types of input that could read it."""

    name: str | None
    backbone: str | None
    settings: Config
    input_types: list[type[Input]]
    learner: Learner | None  # if the settings name one


def _listed(config: Config) -> list[_Listed]:
    if config.features and config.backbones:
        raise InputError("--features stands in place of a backbone. To compare the two, list both under `arms`.")
    named: list[tuple[str | None, str | None, Config]]
    if config.arms:
        named = [(own.name, own.backbone, config.of_arm(own.name)) for own in config.arms]
        if config.features and config.features not in (settings.features for *_, settings in named):
            raise InputError("--features changes nothing: every arm has its own backbone, features or columns.")
    else:
        named = [(None, backbone, config) for backbone in config.backbones] or [(None, None, config)]
    listed, learner_of = [], cache(partial(learner_named, models=config.models))
    columns_alone = [own.name for own in config.arms if own.columns and not own.learner]
    learners = [learner_of(settings.learner) if settings.learner else None for *_, settings in named]
    of_scans = any(
        backbone and names_a_volume(settings, backbone, learner)
        for (_, backbone, settings), learner in zip(named, learners, strict=True)
    )
    for (name, backbone, settings), learner in zip(named, learners, strict=True):
        is_whole = bool(learner and learner.is_whole_network and (backbone or name not in columns_alone))
        kinds = input_types(settings, backbone, is_whole, of_scans)
        if learner and is_whole and of_scans:
            raise InputError(f"The model {learner.name} reads images, and this study's rows are whole scans.")
        if learner and is_whole and not kinds:
            raise InputError(f"The model {learner.name} reads the images itself, and takes no backbone or features.")
        if learner and not kinds and not config.arms:
            raise InputError(f"`learner: {learner.name}` needs {_needs(learner)}.")
        listed += [_Listed(name, backbone, settings, kinds, learner)] if kinds else []
    return listed


def _needs(learner: Learner) -> str:
    return next(kind.how_to_give for kind in INPUTS if kind.form == learner.form and not kind.reads_scans)


def reads_image_files(config: Config) -> bool:
    """Returns whether the table's `image` column must name files. If not, it holds ids, and no image need exist."""
    listed = _listed(config)
    return not listed or any(each.input_types[0].reads_image_files for each in listed)


def scan_inputs(config: Config) -> list[Input]:
    """Returns the input of each arm that reads scans."""
    listed = [each for each in _listed(config) if each.input_types[0].reads_scans]
    return [_arm(each, config.own_keys(each.name)).input for each in listed]


def scan_options(config: Config) -> ScanOptions | None:
    """Returns how the table names its scans, if any arm reads those."""
    if not (own := [each.settings for each in _listed(config) if each.input_types[0].reads_scans]):
        return None
    named = list(dict.fromkeys(name for each in own for name in each.sequences))
    takes_all = config.sequence_column and not all(each.sequences for each in own)
    return ScanOptions([] if takes_all else named, config.sequence_column, config.mask_column, config.point_columns)


def reads_only_columns(config: Config) -> bool:
    """Returns whether the table needs no `image` column. If it names files that are at hand, they are still audited."""
    return bool(config.arms) and not _listed(config)


def vector_inputs(config: Config) -> list[Input]:
    """Returns the stored features of each arm that has some, as one vector a row."""
    return [
        kind(each.name, each.settings)
        for each in _listed(config)
        if not each.backbone
        for kind in [kind for kind in each.input_types if kind.form == "vectors" and not kind.reads_image_files][:1]
    ]


def arms_of(config: Config) -> list[Arm]:
    """Returns the arms that have an input, from `arms`, `backbones` or `features`. It downloads nothing."""
    listed = _listed(config)
    for own in config.arms:
        if not own.columns and own.name not in (each.name for each in listed):
            raise InputError(f"The arm {own.name} needs a backbone, features or columns.")
    arms = [_arm(each, config.own_keys(each.name)) for each in listed]
    if len({arm.name for arm in arms}) < len(arms):
        raise InputError(f"Two backbones have the same name: {', '.join(arm.name for arm in arms)}.")
    _require_model_arguments_are_read(arms, config)

    sharing = [arm.search for arm in arms if arm.search and "search" not in config.own_keys(arm.name)]
    for key in config.search.space if config.search else ():
        if not any(key in search.space for search in sharing):
            chosen = f"learner: {config.learner}" if config.learner else f"frozen: {str(config.frozen).lower()}"
            raise InputError(f"search.{key} changes nothing {'in any arm' if config.arms else f'with `{chosen}`'}.")
    return arms


def require_searcher(search: Search) -> None:
    """Refuses a search whose libraries are not installed."""
    if not find_spec("ray"):
        raise InputError("A search needs Ray Tune, even under --executor inline. Run: pip install 'ray[tune]'")
    if search.algorithm == "optuna":
        require("optuna", "optuna", "`search.algorithm: optuna`")


def _arm(listed: _Listed, own_keys: Collection[str]) -> Arm:
    name, backbone, settings, kinds, learner = listed
    learner = learner or learner_named("probe" if settings.frozen else kinds[0].default_learner)
    if not (kind := next((kind for kind in kinds if kind.form == learner.form), None)):
        name, needs = kinds[0](name, settings, backbone).arm, _needs(learner)
        raise InputError(f"The arm {name} has {kinds[0].given_as}, but `learner: {learner.name}` needs {needs}.")
    defaults = {
        key: value
        for key, value in {**kind.defaults, **learner.defaults}.items()
        if key not in settings.model_fields_set
    }
    sets_c = "probe_c" in {*settings.model_fields_set, *(settings.search.space if settings.search else ())}
    if learner.is_linear and target_type(settings.outcome).chooses_penalty and settings.penalty is None and not sets_c:
        defaults["penalty"] = AUTO
    arm = make_arm(kind, learner, name, settings.model_copy(update=defaults), backbone)
    settings.require_runtime()
    if (least := 2 * arm.recipe.gradient_accumulation) > arm.recipe.batch_size:
        raise InputError(
            f"The arm {arm.name} would cut each batch into {least // 2} parts, by `gpus_per_fit` and "
            f"`gradient_accumulation`. `batch_size` is the whole batch's, so it must then be at least {least}."
        )
    if settings.compile == "always" and not arm.may_be_compiled:
        raise InputError(
            f"The arm {arm.name} cannot be compiled with several GPUs a fit, `gradient_accumulation` or "
            "`activation_checkpointing`. Set `compile: auto`, which leaves it out."
        )
    if not (search := arm.search):
        return arm
    if "probe_c" in search.space and learner.is_linear and settings.penalty is not None:
        raise InputError(f"The arm {arm.name} has both a `penalty` and a search of probe_c. Give it one of them.")
    unused = [key for key in search.space if key not in arm.uses]
    if unused and "search" in own_keys:
        raise InputError(f"The arm {name}: search.{unused[0]} changes nothing with `learner: {learner.name}`.")
    search = search.model_copy(update=dict.fromkeys(unused))
    require_searcher(search)
    return replace(arm, settings=arm.settings.model_copy(update={"search": search if search.space else None}))


def make_arm(kind: type[Input], learner: Learner, name: str | None, settings: Training, backbone: str | None) -> Arm:
    """Returns an arm whose input has all of the settings but for the learner's own `model_arguments`."""
    arguments = settings.model_arguments
    others = {key: value for key, value in arguments.items() if key not in learner.Settings.model_fields}
    own_input = kind(name, settings.model_copy(update={"model_arguments": others}), backbone)
    return Arm(own_input, learner, own_input.settings.model_copy(update={"model_arguments": arguments}))


def _require_model_arguments_are_read(arms: list[Arm], config: Config) -> None:
    """A key that the config shares need suit only one of the arms that inherit it."""
    sharing = [arm for arm in arms if "model_arguments" not in config.own_keys(arm.name)]
    for arm in arms:
        for key in arm.settings.model_arguments:
            if not any(
                key in dict(each.model_settings) or "model_arguments" in each.input.uses
                for each in (sharing if arm in sharing else [arm])
            ):
                known = did_you_mean(key, arm.learner.Settings.model_fields) or "It takes none."
                raise InputError(f"The arm {arm.name}: `learner: {arm.learner.name}` has no argument '{key}'. {known}")
