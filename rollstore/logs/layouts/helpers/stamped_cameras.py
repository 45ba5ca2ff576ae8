"""Cameras beside a log which holds their time stamps. They become streams of the log itself."""

from contextlib import suppress

from rollstore.cameras.frames import FrameError
from rollstore.logs.layouts.helpers.columns import flatten, leaves
from rollstore.logs.layouts.helpers.streams import clocks_of
from rollstore.logs.sidecars import names
from rollstore.logs.sidecars.files import Sidecars
from rollstore.logs.tree import Tree
from rollstore.logs.vocabulary import is_clock
from rollstore.recipe import Recipe


def with_stamped_cameras(tree: Tree, files: Sidecars, recipe: Recipe) -> Tree:
    """The tree with each camera for whose every frame it has a time."""
    if not (files.files and isinstance(tree, dict)) or recipe.cameras.read is False:
        return tree
    values, chosen = leaves(tree), recipe.cameras.files
    stamps = flatten({k: v for k, v in values.items() if is_clock(k) or k == recipe.align.clock})
    counts = {len(times) for times in clocks_of(stamps, recipe.align.clock).values()}
    if len(counts) < 2 and not recipe.align.clock:
        return tree
    added = {}
    for name, recordings in names.by_camera(files.files, files.stem, chosen).items():
        paths = [path for _, path in recordings.get(None, [])]
        if len(recordings) > 1 or not paths or f"camera.{name}" in values:
            continue
        if name in chosen or not (chosen or names.is_preview(paths[0], files.stem)):
            with suppress(FrameError):  # Matching it to episodes will say what is wrong.
                if len(frames := files.recording(recordings[None]).frames) in counts:
                    added[f"camera.{name}"] = frames
                    files.used.update(paths)
    return tree | added
