"""Runs what a plan still lacks."""
