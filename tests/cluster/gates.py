"""Stops fits at a checkpoint, so that a test can cause its fault there without racing them."""

import time

from cvrunner.models import LEARNERS
from cvrunner.models.finetune import FineTune
from cvrunner.models.fit import EpochEnd
from tests.studies import registered


def fits_wait_while(condition):
    """Inside this block each fit checkpoints after its first epoch, and then waits while `condition()` holds.

    The condition runs on the worker, which cannot import the tests: it should only look at files.
    """

    class Gated(FineTune):
        def fit(self, *arguments):
            from cvrunner.models import training

            training.WORK_PER_CHECKPOINT = 0
            for event in super().fit(*arguments):
                yield event
                while isinstance(event, EpochEnd) and event.epoch == 1 and condition():
                    time.sleep(0.05)

    return registered(LEARNERS, Gated())


if __name__ == "__main__":
    from cvrunner.__main__ import main

    with fits_wait_while(lambda: True):
        main()
