"""The names under which the run folder saves and loads a fold."""

from cvrunner.aggregation.fold_predictor import FoldPredictor

packed, unpacked = FoldPredictor.save, FoldPredictor.load
