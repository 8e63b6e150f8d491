"""Assigns patients to folds, with one file for each splitting scheme."""
