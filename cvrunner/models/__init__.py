"""Turns items and one fit into logits. An encoder makes features of pixels, and a learner is trained on top."""
