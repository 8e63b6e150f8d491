"""The ways to learn from an input. To add one, write a `Model` or a `Learner` and list it in LEARNERS."""

from collections.abc import Sequence

from cvrunner.config import users_model
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import did_you_mean
from cvrunner.models.finetune import FineTune
from cvrunner.models.interface import Learner
from cvrunner.models.mil import ClamModel, MaxPool, MeanPool, Mil, TransMilModel
from cvrunner.models.probe import Probe
from cvrunner.models.users_models import as_learner

LEARNERS: list[Learner] = [
    FineTune(),
    Mil(),
    MeanPool(),
    MaxPool(),
    ClamModel(),
    TransMilModel(),
    Probe(),
]


def learner_named(name: str, models: Sequence[users_model.Model] = ()) -> Learner:
    """Returns one of ours, one of the user's `models`, or an installed one."""
    known, own = {learner.name: learner for learner in LEARNERS}, {model.name: model for model in models}
    if name in known and name in own:
        raise InputError(f"cvrunner has a learner called '{name}' already. Give your model another `name`.")
    if name in known:
        return known[name]
    if name not in own and name not in (installed := users_model.installed_models()):
        raise InputError(f"There is no learner '{name}'. {did_you_mean(name, [*known, *own, *installed])}")
    return as_learner(own.get(name) or users_model.installed_model(name))
