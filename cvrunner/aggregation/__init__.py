"""Turns the members' image logits into calibrated probabilities for each patient. `FoldPredictor` is the entry."""

# This is part of every fold's key. Raise it when a change outside the rules alters probabilities.
AGGREGATION_VERSION = 1
