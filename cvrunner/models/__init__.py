"""The ways to learn from an input. To add one, write a `Model` or a `Learner` and list it in LEARNERS."""

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import did_you_mean
from cvrunner.models.finetune import FineTune
from cvrunner.models.interface import Learner
from cvrunner.models.mil import Mil
from cvrunner.models.probe import Probe

LEARNERS: list[Learner] = [
    FineTune(),
    Mil(),
    Probe(),
]


def learner_named(name: str) -> Learner:
    known = {learner.name: learner for learner in LEARNERS}
    if name not in known:
        raise InputError(f"There is no learner '{name}'. {did_you_mean(name, known)}")
    return known[name]
