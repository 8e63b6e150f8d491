"""Turns patient probabilities into metrics and paired comparisons."""
