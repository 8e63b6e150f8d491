"""Turns images and one fit into logits. Nothing here needs Ray."""
