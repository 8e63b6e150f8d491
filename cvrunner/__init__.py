"""Patient-disjoint cross-validation of image classifiers.

The command line and the run folder are the public interface. The modules of this package are internal.
"""

__version__ = "0.1.0"
