"""What the names of the files beside a log say: whose they are, which camera and which episode."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from rollstore.errors import SourceError, listing

VIDEOS = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi")
PICTURES = (".jpg", ".jpeg", ".png")
SUFFIXES = (*VIDEOS, *PICTURES, ".json")
UNNAMED = "main"  # The camera of `ep_3.mp4`.

_SEPARATOR = re.compile(r"[_. /-]+")
_PREFIX = r"(?:ep|episode|demo|traj|trajectory|rollout|trial)"
_EPISODE = re.compile(rf"{_PREFIX}[_-]?(\d{{1,18}})(?![a-z\d])|(\d{{1,18}})(?=/)", re.I)
_EPISODE_FOLDER = re.compile(rf"{_PREFIX}?[_-]?\d", re.I)
_LAST_NUMBER = re.compile(r"(.*?)(\d{1,20}(?:\.\d{1,9})?)(\D*)")
_CAMERA_FOLDER = re.compile(r"video|image|img|frame|cam|rgb|colou?r|depth", re.I)
_GENERIC = re.compile(r"(video|image|img|frame|step)s?|", re.I)
# Words for a film or a plot that was made for people to look at.
_PREVIEW = re.compile(r"(?<![a-z])(eval|preview|render|debug|plot|vis(?![io])|viz|wandb)", re.I)
# A JSON file without the log's name describes its episodes only if its own name says so.
_DESCRIPTION = re.compile(r"meta|info|instruction|lang|task|annotation|label|episode", re.I)

# For each camera and episode, its files with the numbers in their names. A video has no number.
# The episode is None where the files are for the whole log.
Recordings = dict[int | None, list[tuple[float | None, str]]]


class Named(NamedTuple):
    camera: str
    episode: int | None
    frame: float | None = None


def stems_of(name: str) -> Iterator[str]:
    """The names of the logs that a file or a folder could belong to, the longest first."""
    yield name
    yield from (name[: gap.start()] for gap in reversed(list(_SEPARATOR.finditer(name))))


def is_episode_folder(name: str) -> bool:
    return bool(_EPISODE_FOLDER.match(name))


def is_camera_folder(name: str) -> bool:
    return bool(_CAMERA_FOLDER.search(name))


def describes_only(name: str) -> bool:
    """Whether a JSON file is named as a description. `episode_3.json` may hold the steps."""
    return any(word.lower() != "episode" for word in _DESCRIPTION.findall(name))


def is_preview(path: str, stem: str) -> bool:
    return bool(_PREVIEW.search(without_stem(path, stem)))


def without_stem(path: str, stem: str) -> str:
    """A path without the name of its log."""
    parts = path.split("/")
    for i, part in enumerate(parts):
        if stem and stem in stems_of(part):
            return "/".join([*parts[:i], part.removeprefix(stem), *parts[i + 1 :]])
    return path


def parse(path: str, stem: str) -> Named | None:
    """What a path says. None for a file that is no sidecar, such as a picture with no number."""
    rest, _, suffix = without_stem(path, stem).rpartition(".")
    parts, episode = re.findall(r"[^/]*/|[^/]+", rest), None
    for i, part in enumerate(parts):
        if match := _EPISODE.match(part.lstrip("_-")):
            episode, parts[i] = int(match[1] or match[2]), part.lstrip("_-")[match.end() :]
            break
    folders, _, name = "".join(parts).rpartition("/")
    if suffix.lower() == "json":
        own = path.rpartition("/")[2]
        describes = own == f"{stem}.{suffix}" or _DESCRIPTION.search(own)
        return Named("", episode) if describes else None
    if path.lower().endswith(VIDEOS):
        return Named(_words(f"{folders}/{name}") or UNNAMED, episode)
    if (match := _LAST_NUMBER.fullmatch(name)) is None:
        return None
    return Named(_words(f"{folders}/{match[1]}/{match[3]}") or UNNAMED, episode, float(match[2]))


def by_camera(files: Iterable[str], stem: str, chosen: Mapping[str, str]) -> dict[str, Recordings]:
    """The recordings of each camera. Those that the recipe has `chosen` go by its names."""
    patterns = {camera: _compiled(pattern, stem) for camera, pattern in chosen.items()}
    found: dict[str, Recordings] = defaultdict(lambda: defaultdict(list))
    for path in files:
        named = None if path.lower().endswith(".json") else parse(path, stem)
        if named is None:
            continue
        matches = {camera: m for camera, p in patterns.items() if (m := p.fullmatch(path))}
        for camera, match in matches.items():
            number = match.groupdict().get("episode")
            found[camera][None if number is None else int(number)].append((named.frame, path))
        if not matches:
            camera = f"other_{named.camera}" if named.camera in chosen else named.camera
            found[camera][named.episode].append((named.frame, path))
    for camera in chosen.keys() - found.keys():
        raise SourceError(
            f"The recipe's cameras.files.{camera} matches no video and no numbered picture among "
            f"the files that belong to it ({listing(files, 5) or 'none'}). Correct the pattern, "
            "or give it only to the logs that have this camera, under [[sources]]."
        )
    return dict(sorted(found.items()))


def _compiled(pattern: str, stem: str) -> re.Pattern[str]:
    """A recipe's pattern as a regular expression. One that names a folder matches its files."""
    text = re.escape(pattern.removeprefix("./").rstrip("/").replace("{log}", stem))
    text = text.replace(r"\{episode\}", r"(?P<episode>\d{1,18})", 1)
    text = text.replace(r"\{episode\}", "(?P=episode)").replace(r"\*", "[^/]*?")
    return re.compile(rf"(?:\.\./)*{text}(?:/[^/]+)?")


def _words(text: str) -> str:
    return "_".join(word for word in _SEPARATOR.split(text) if not _GENERIC.fullmatch(word))
