"""A random search's settings, and asynchronous successive halving (ASHA).

They draw and decide as Ray Tune does, and the tests hold them to that. They are written out because a search must
also run where Ray is not installed.
"""

from collections.abc import Mapping

import numpy as np

DRAWS_A_TRIAL = 50


def sample(space: Mapping[str, tuple[str, list[float]]], trials: int, seed: int) -> list[dict[str, float]]:
    """Draws `trials` different settings, or fewer if the choices give no more."""
    random = np.random.default_rng(seed)

    def draw(kind: str, values: list[float]) -> float:
        if kind == "choice":
            return float(random.choice(values))
        low, high = values
        return float(random.uniform(low, high) if kind == "uniform" else np.exp(random.uniform(*np.log([low, high]))))

    draws = (tuple(draw(*each) for each in space.values()) for _ in range(DRAWS_A_TRIAL * trials))
    return [dict(zip(space, values, strict=True)) for values in list(dict.fromkeys(draws))[:trials]]


def passing(losses: Mapping[int, float], reduction_factor: int) -> list[int]:
    """Returns the trials that rank among the best 1 / `reduction_factor` of those before them at a rung."""
    merits = [-loss for loss in losses.values()]
    share = (1 - 1 / reduction_factor) * 100
    return [trial for n, trial in enumerate(losses) if not n or merits[n] >= np.percentile(merits[:n], share)]
