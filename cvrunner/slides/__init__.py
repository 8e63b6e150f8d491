"""Whole slides: which to read, where their tissue is, and the files that hold their features."""
