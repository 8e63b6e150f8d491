"""`cvrunner cv` and `cvrunner fixed-split` with several `targets`. Start at `run.py`."""
