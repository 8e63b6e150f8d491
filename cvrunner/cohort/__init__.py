"""Turns a user's table or folder into one checked table of images."""
