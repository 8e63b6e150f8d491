"""Assigns patients to folds, or to training, validation and test sets."""
