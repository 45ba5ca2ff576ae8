"""The tensors of a batch: stored fields at their offsets, and fields derived from them."""

from rollstore.loaders.fields.goals import Goal
from rollstore.loaders.fields.output import Derived
from rollstore.loaders.fields.relative import RelativeAction
from rollstore.loaders.fields.returns import NStep, ReturnToGo

__all__ = ["Derived", "Goal", "NStep", "RelativeAction", "ReturnToGo"]
