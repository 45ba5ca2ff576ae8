"""Training batches from a store.

A sampler draws addresses, a window turns them into rows and masks, and one gather copies the rows
from wherever a field is placed. None of the three knows the others' insides.
"""

from rollstore.loaders.batch import Batch
from rollstore.loaders.loader import SegmentLoader
from rollstore.loaders.samplers import Uniform

__all__ = ["Batch", "SegmentLoader", "Uniform"]
