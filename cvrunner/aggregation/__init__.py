"""Turns image logits into temperatures, weights and patient probabilities."""

# Part of every fold's name. Raise it when a change outside the rules alters probabilities.
AGGREGATION_VERSION = 1
