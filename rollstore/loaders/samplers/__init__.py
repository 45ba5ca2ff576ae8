"""Samplers draw addresses. Each is a small spec object in a module of its own."""

from rollstore.loaders.samplers.base import Sampler
from rollstore.loaders.samplers.uniform import Uniform

__all__ = ["Sampler", "Uniform"]
