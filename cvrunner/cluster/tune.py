"""Ray Tune's sampler and its ASHA, for searches whose trials are ordinary tasks.

A Tuner would hold its own GPUs until its search ended, and needs shared storage for checkpoints.
"""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from ray import tune
from ray.tune.schedulers import ASHAScheduler

DRAWS_A_TRIAL = 50


def sample(space: Mapping[str, tuple[str, list[float]]], trials: int, seed: int) -> list[dict[str, float]]:
    """Up to `trials` different settings; fewer if the choices give no more."""
    domains = {
        name: tune.choice(values) if kind == "choice" else getattr(tune, kind)(*values)
        for name, (kind, values) in space.items()
    }
    random = np.random.default_rng(seed)
    draws = (
        tuple(float(domain.sample(random_state=random)) for domain in domains.values())
        for _ in range(DRAWS_A_TRIAL * trials)
    )
    return [dict(zip(domains, values, strict=True)) for values in list(dict.fromkeys(draws))[:trials]]


class Halving:
    """One search's rungs."""

    def __init__(self, epochs: int, grace_epochs: int, reduction_factor: int) -> None:
        self._known: set[int] = set()
        self._asha: Any = ASHAScheduler(
            "epoch", "nll", "min", max_t=epochs, grace_period=grace_epochs, reduction_factor=reduction_factor
        )

    def continues(self, trial: int, epoch: int, nll: float) -> bool:
        """Records a trial's score at a rung, and says whether it goes on."""
        stand_in = SimpleNamespace(trial_id=str(trial))
        if trial not in self._known:
            self._known.add(trial)
            self._asha.on_trial_add(None, stand_in)
        return bool(self._asha.on_trial_result(None, stand_in, {"epoch": epoch, "nll": nll}) == self._asha.CONTINUE)
