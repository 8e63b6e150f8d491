"""Turns a data folder into one checked table of images."""
