"""Decides what each fit asks of the machines and the disk, and estimates what a plan will cost."""
