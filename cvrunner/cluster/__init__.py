"""Runs work as Ray tasks. Only this package imports Ray, and only after `connection` has set its environment."""
