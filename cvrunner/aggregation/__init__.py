"""Turns image logits into temperatures, weights and patient probabilities."""

# Part of every fold's name. Raise it when a change to this package alters probabilities.
AGGREGATION_VERSION = 1
