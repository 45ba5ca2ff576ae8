"""Finding the videos, pictures and JSON files that belong to each log, by their names alone.

What belongs to a log depends only on its folder, and never on how the log was named in a run.
"""

import glob
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache

import xxhash

from rollstore.logs.containers import arrow, minari
from rollstore.logs.containers.text import TEXT_SUFFIXES, donkeycar
from rollstore.logs.sidecars import names
from rollstore.recipe import Recipe
from rollstore.storage.backends import is_remote
from rollstore.tasks.sources import s3
from rollstore.tasks.sources.source import LOG_SUFFIXES, SidecarList, Source

_LOGS = (*LOG_SUFFIXES, ".zarr", ".zarr.zip", ".pkl.gz", ".pkl.bz2", ".pkl.xz")
_DEEPEST = 4  # As in `videos/episode_3/top/rgb/0001.jpg`.
_ENDINGS = (*names.SUFFIXES, *map(str.upper, names.SUFFIXES))


def with_sidecars(sources: list[Source], recipe: Recipe, walked: Collection[str]) -> list[Source]:
    """The sources with their sidecars, which are no longer sources themselves.

    All the files below the `walked` folders are among the sources, so most need no second look.
    """
    media = _possible_sidecars(sources)
    patterns = {p for each in (recipe, *recipe.sources) for p in each.cameras.files.values()}
    if not media and all(source.root in walked for source in sources):
        return sources
    above = {each.rsplit("/", up)[0] for each in media for up in range(1, _DEEPEST + 3)}
    finder = _Finder({pattern.removeprefix("./") for pattern in patterns})
    found = []
    taken: set[str] = set()
    for source in sources:
        location = source.location
        may_have = source.root not in walked or location.rpartition("/")[0] in above
        is_text = _text_stem(source.path) is not None
        is_log = not (source.verdict or source.is_store) and (is_text or location not in media)
        if (may_have or patterns) and is_log and (own := finder.of(source)):
            source = source._replace(sidecars=own)
            # Text may prove to be a stray, and the JSON file beside it to be the log.
            files = (name for name in own.files if not (is_text and _text_stem(name)))
            taken.update(_joined(own.folder, name) for name in files)
        found.append(source)
    return [source for source in found if source.location not in taken] if taken else found


def _possible_sidecars(sources: list[Source]) -> set[str]:
    """The locations of the files that some log could own. A `config.json` is none of them."""
    media = [source for source in sources if source.path.endswith(_ENDINGS)]
    present = {source.path.rpartition("/")[2] for source in sources} if media else set()

    def is_possible(name: str) -> bool:
        if not name.lower().endswith(".json") or names.parse(name, ""):
            return True
        return any(name.rpartition(".")[0] + suffix in present for suffix in _LOGS)

    return {source.location for source in media if is_possible(source.path.rpartition("/")[2])}


def stray_warnings(unread: list[Source]) -> list[str]:
    """A warning if some of these sources are videos or numbered pictures."""
    paths = (source.path for source in unread if source.path.endswith(_ENDINGS))
    strays = [path for path in paths if (named := names.parse(path, "")) and named.camera]
    if not strays:
        return []
    more = f" and {len(strays) - 1:,} more" if len(strays) > 1 else ""
    return [
        f"{strays[0]}{more}: No log has such a name, so it is no camera unless a log's rows name "
        "it. Begin its name or its folder's with the log's, or give each log a folder of its own."
    ]


class _Finder:
    """Looks at each folder once. `patterns` are the recipe's `cameras.files`."""

    def __init__(self, patterns: set[str]) -> None:
        self._patterns = sorted(patterns)
        self._chosen = {pattern.partition("/")[0] for pattern in patterns}
        self._names, self._owned = cache(_names_in), cache(self._by_owner)
        self._statuses = cache(s3.statuses)

    def of(self, source: Source) -> SidecarList | None:
        folder, _, name = source.location.rpartition("/")
        has_shards = source.is_folder and _stem(name) is None
        if has_shards:  # Its Parquet files are one log, which has the folder to itself.
            inside = self._names(source.location)
            has_tables = any(each.endswith(".parquet") or arrow.is_part(each) for each in inside)
            if not (has_tables or donkeycar.member_names(inside)):
                return None
            folder = source.location
        is_text = not has_shards and _stem(name) is None
        if (stem := "" if has_shards else _stem(name) or _text_stem(name)) is None:
            return None
        owned = self._owned(folder, has_shards, is_text).get(stem, [])
        files = [file for file in owned if file != name] + self._elsewhere(source, folder, stem)
        if minari.may_have_metadata(name):  # Its container has read that.
            files = [file for file in files if file != minari.METADATA]
        statuses = {file: status for file in files if (status := self._status(folder, file))}
        if not statuses:
            return None
        sizes, times, _ = zip(*statuses.values(), strict=True)
        # Without the log's name, so that renaming it with its files changes nothing.
        listed = [(names.without_stem(file, stem), status) for file, status in statuses.items()]
        stamp = xxhash.xxh3_64_hexdigest(ascii(listed).encode())
        return SidecarList(folder, stem, tuple(statuses), sum(sizes), max(times), stamp)

    def _elsewhere(self, source: Source, folder: str, stem: str) -> list[str]:
        """The videos that a pattern with `{log}` names from a folder above the log's."""
        found: list[str] = []
        for pattern in self._patterns:
            first, base = pattern.partition("/")[0], folder
            if "{log}" not in pattern or not pattern.lower().endswith(names.VIDEOS):
                continue
            while first not in self._names(base) and len(base) > len(source.given or source.root):
                base = os.path.dirname(base)
            if base != folder and first in self._names(base) and not is_remote(base):
                own = pattern.replace("{log}", glob.escape(stem)).replace("{episode}", "*")
                up = os.path.relpath(base, folder)
                found += (f"{up}/{path}" for path in sorted(glob.glob(own, root_dir=base)))
        return found

    def _by_owner(self, folder: str, has_shards: bool, is_text: bool) -> dict[str, list[str]]:
        """The sidecars below a folder, by the stem of their log. Text has any only on its own."""
        inside = self._names(folder)
        logs = (name for name in inside if not (has_shards and name.endswith(".parquet")))
        stems = {stem for stem in map(_stem, logs) if stem} | ({""} if has_shards else set())
        alone = next(iter(stems)) if len(stems) == 1 else None
        if is_text and stems:
            return {}
        if is_text:
            stems, alone = _text_logs(inside)
        takes_all = alone is not None and names.is_episode_folder(folder.rpartition("/")[2])
        owned = defaultdict(list)
        for name in sorted(name for name in inside if _stem(name) is None):
            is_near = takes_all or name in self._chosen or names.is_camera_folder(name)
            if is_near or name.endswith(_ENDINGS) or not stems.isdisjoint(names.stems_of(name)):
                for path in self._media(folder, name, _DEEPEST):
                    starts = (stem for part in path.split("/") for stem in names.stems_of(part))
                    owner = next((stem for stem in starts if stem and stem in stems), alone)
                    if owner is not None and names.parse(path, owner):
                        owned[owner].append(path)
        return owned

    def _media(self, folder: str, path: str, depth: int) -> Iterator[str]:
        """The files of the right kinds at a path or below it. A folder with a log keeps its own."""
        if path.endswith(_ENDINGS):
            yield path
        elif depth:
            inside = _names_in(f"{folder}/{path}")
            if not any(_stem(name) or name == "zarr.json" for name in inside):
                for name in sorted(inside):
                    yield from self._media(folder, f"{path}/{name}", depth - 1)

    def _status(self, folder: str, file: str) -> tuple[int, int, str] | None:
        """A file's size, time and tag."""
        if is_remote(folder):
            return self._statuses(f"{folder}/{file.partition('/')[0]}").get(f"{folder}/{file}")
        with suppress(OSError):
            status = os.stat(f"{folder}/{file}")
            return status.st_size, status.st_mtime_ns, ""
        return None


def _text_logs(inside: list[str]) -> tuple[set[str], str | None]:
    """The stems of the text files that may be logs, and of the only likely one, if there is one."""
    stems = {name: stem for name in inside if (stem := _text_stem(name))}
    documents = [name for name in stems if name.lower().endswith(".json")]
    tables = {stems[name] for name in stems.keys() - documents if not name.endswith(".txt")}
    others = {stems[name] for name in documents if not names.describes_only(name)}
    likely = tables or others or set(stems.values())
    return likely | others, next(iter(likely)) if len(likely) == 1 else None


def _text_stem(name: str) -> str | None:
    if not name.lower().endswith(TEXT_SUFFIXES):
        return None
    return name[: -max(len(end) for end in TEXT_SUFFIXES if name.lower().endswith(end))]


def _joined(folder: str, name: str) -> str:
    return os.path.normpath(f"{folder}/{name}") if name.startswith("../") else f"{folder}/{name}"


def _names_in(folder: str) -> list[str]:
    """The names in a folder, but for hidden ones and those that are not UTF-8."""
    try:
        found = s3.names_in(folder) if is_remote(folder) else os.listdir(folder or "/")
    except OSError:
        return []
    return [name for name in found if name[0] != "." and name.isprintable()]


def _stem(name: str) -> str | None:
    """A log's name without its suffix. None if it is not named as a log is."""
    if not (lower := name.lower()).endswith(_LOGS):
        return None
    return name.rsplit(".", 2 if lower.endswith((".zip", ".gz", ".bz2", ".xz")) else 1)[0]
