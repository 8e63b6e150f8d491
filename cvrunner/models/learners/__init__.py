"""What is trained on top of an encoder. To add a way of training, add its Learner to LEARNERS."""

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import nearest
from cvrunner.models.learners.finetune import FineTune
from cvrunner.models.learners.interface import Learner
from cvrunner.models.learners.mil import Mil
from cvrunner.models.learners.probe import Probe

LEARNERS: list[Learner] = [
    FineTune(),
    Mil(),
    Probe(),
]


def learner_named(name: str) -> Learner:
    known = {learner.name: learner for learner in LEARNERS}
    if name not in known:
        raise InputError(f"There is no learner '{name}'. {nearest(name, known)}")
    return known[name]
