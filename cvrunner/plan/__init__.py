"""Turns settings into arms, and into fits that are named by their content."""
