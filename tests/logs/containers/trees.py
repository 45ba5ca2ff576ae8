"""What a container makes of a source, before any layout sees it."""

from rollstore.logs.containers import recognise
from rollstore.recipe import Limits


def tree_of(path, warn=print):
    with recognise(path).open(path, Limits(), warn) as tree:
        return tree
