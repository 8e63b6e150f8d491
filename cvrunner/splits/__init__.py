"""Turns patients into folds. One file a scheme."""
