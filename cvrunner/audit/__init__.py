"""Looks for the ways in which a cohort can leak or mislead."""
