"""Settles each arm's settings: its own keys over the config's, and those over its learner's and its model's."""

from collections.abc import Sequence

from cvrunner.config.config import Config
from cvrunner.config.training import ArmSettings, Search, Training
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import truncated_list
from cvrunner.models.learners import learner_named
from cvrunner.models.learners.interface import Learner
from cvrunner.models.networks import choose_backbone
from cvrunner.models.recipe import Recipe
from cvrunner.plan.arms import Arm
from cvrunner.plan.feature_folders import feature_folders

# The keys that only some learners read
OF_LEARNERS = {*Recipe.__dataclass_fields__, "augmentation_strength"}


def arms_of(config: Config) -> list[Arm]:
    """Those that have images or bags, from `arms`, `backbones` or `features`. Downloads nothing."""
    listed: list[tuple[str | None, str | None]] = [(None, text) for text in config.backbones]
    with_bags = feature_folders(config)
    listed += [(own.name, own.backbone) for own in config.arms if own.name in with_bags or _has_images(own)]
    listed += [(name, None) for name in with_bags if not config.arms]
    arms = [_arm(name, text, config) for name, text in listed]
    if not config.arms and len({arm.name for arm in arms}) < len(arms):
        raise InputError(f"Two backbones have the same name: {', '.join(arm.name for arm in arms)}.")
    searched = {
        name for arm in arms if arm.search and "search" not in _own_keys(config, arm.name) for name in arm.search.space
    }
    for name in (name for name in (config.search.space if config.search else ()) if name not in searched):
        chosen = f"learner: {config.learner}" if config.learner else f"frozen: {str(config.frozen).lower()}"
        raise InputError(f"search.{name} changes nothing {'in any arm' if config.arms else f'with `{chosen}`'}.")
    return arms


def _has_images(own: ArmSettings) -> bool:
    if not own.backbone and not own.columns:
        raise InputError(f"The arm {own.name} needs a backbone, features or columns.")
    return bool(own.backbone)


def _arm(name: str | None, text: str | None, config: Config) -> Arm:
    """Without `text`, which names a backbone, it reads bags."""
    settings = config.of_arm(name) if name else config
    learner = learner_named(settings.learner_name)
    choice = choose_backbone(text, settings.backbone_options) if text else None
    if learner.reads == ("bags" if choice else "pixels"):
        has, needs = ("a backbone", "--features; `cvrunner embed` makes them") if choice else ("features", "a backbone")
        raise InputError(f"The arm {name or text} has {has}, but `learner: {learner.name}` needs {needs}.")
    defaults = learner.defaults | ({"image_size": choice.image_size} if choice and choice.image_size else {})
    settled = {key: value for key, value in defaults.items() if key not in settings.model_fields_set}
    if not choice:
        settled["precision"] = "fp32"  # so that no hardware renames its fits
    if search := settings.search:
        unused = [key for key in search.space if key not in learner.searchable]
        if unused and name and "search" in _own_keys(config, name):
            raise InputError(f"The arm {name}: search.{unused[0]} changes nothing with `learner: {learner.name}`.")
        settled["search"] = _without(search, unused)
    name = name or (choice.name if choice else None)
    assert name
    return Arm(name, choice, learner, settings.model_copy(update=settled))


def _without(search: Search, ranges: list[str]) -> Search | None:
    narrowed = search.model_copy(update=dict.fromkeys(ranges))
    return narrowed if narrowed.space else None


def _own_keys(config: Config, name: str) -> list[str]:
    return next((list(own.overrides) for own in config.arms if own.name == name), [])


def ignored_keys(config: Config, arms: Sequence[Arm]) -> list[str]:
    """A warning for each arm that sets what it will not read, and one for the config's keys that no arm reads."""

    def unread(keys: Sequence[str], learners: Sequence[Learner]) -> list[str]:
        return [key for key in keys if key in OF_LEARNERS and not any(key in each.uses for each in learners)]

    learners, warnings = {arm.name: arm.learner for arm in arms}, []
    for own in config.arms:
        learner = learners.get(own.name)
        if keys := unread(list(own.overrides), [learner]) if learner else list(own.overrides):
            why = f"its learner is {learner.name}" if learner else "it has only columns"
            warnings.append(f"The arm {own.name} ignores {truncated_list(keys)}: {why}.")
    shared = [key for key, field in Training.model_fields.items() if getattr(config, key) != field.default]
    if keys := unread(shared, list(learners.values())):
        warnings.append(f"No arm's learner reads {truncated_list(keys)}.")
    return warnings
