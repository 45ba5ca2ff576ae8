"""Recipes: optional TOML that says how to read, filter, validate and split sources."""

import json
import os
import tomllib
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from rollstore.errors import RecipeError, listing, suggestion

Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(gt=0)]
Level = Literal["refuse", "quarantine", "warn", "off"]
Dtype = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64",
]  # fmt: skip
# A key, perhaps with columns as in "data[0:2]"; a position in a tuple; or false for no key at all.
Role = str | int | bool | None
# These roles may also be a list of keys, which are joined into one vector.
JOINABLE = ("observation", "next_observation", "action", "reward")
VectorRole = Role | tuple[str, ...]

_FRACTION_TOLERANCE = 1e-6  # Fractions written as decimals seldom add up to exactly 1.


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class ReadSettings(Section):
    key: str | None = None
    layout: str = "auto"
    multi_agent: bool | None = None
    dummy_row: Literal["auto", "none", "first", "last", "last_action", "reset"] = "auto"
    padding: Literal["auto", "none", "mask", "blank", "filler"] = "auto"
    ring_is_full: bool | None = None
    unscale_actions: bool | None = None
    planned_actions: bool = False
    agent_flags: Literal["auto", "held", "once"] = "auto"


class RoleSettings(Section):
    observation: VectorRole = None
    next_observation: VectorRole = None
    action: VectorRole = None
    reward: VectorRole = None
    terminated: Role = None
    truncated: Role = None
    done: Role = None
    not_done: Role = None
    first: Role = None
    last: Role = None
    fakes: Role = None
    ends: Role = None
    lengths: Role = None
    indices: Role = None
    episode_id: Role = None
    env_id: Role = None
    time: Role = None

    @field_validator("*", mode="before")
    @classmethod
    def _is_role(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str) or value is False or (type(value) is int and value >= 0):
            return value
        if info.field_name not in JOINABLE or not isinstance(value, list | tuple):
            raise ValueError("should be a key, a position from 0 up, or false")
        if value and all(isinstance(key, str) for key in value) and len(set(value)) == len(value):
            return tuple(value)  # Unlike a list, it leaves the settings hashable.
        raise ValueError("should list one or more keys in quotes, each once")


class FieldSettings(Section):
    drop: list[str] = []
    rename: dict[str, str] = {}
    cast: dict[str, Dtype] = {}


class CameraSettings(Section):
    read: bool | None = None
    files: dict[Annotated[str, Field(pattern=r"^\w+$")], str] = {}
    steps_per_frame: Count = 1
    bgr: dict[str, bool] = {}
    encode: dict[str, Annotated[int, Field(ge=1, le=100)]] = {}

    @model_validator(mode="after")
    def _rate_has_files(self) -> Self:
        if self.steps_per_frame > 1 and not self.files:
            raise ValueError("steps_per_frame applies to cameras.files, so name those beside it")
        return self


class AlignSettings(Section):
    clock: str | None = None
    tolerance: Annotated[float, Field(ge=0)] | None = None


class CutSettings(Section):
    boundary: Literal["auto", "flags", "layout"] = "auto"
    next_observation: Literal["auto", "cut", "keep", "final"] = "auto"
    absorbing: Literal["auto", "none", "fakes", "indicator", "repeat"] = "auto"
    strip_indicator: bool = False
    done_means: Literal["terminated", "truncated"] | None = None
    time_limit: Count | None = None
    trust_terminated: bool = True
    max_length: Count | None = None


class TrimSettings(Section):
    start: bool = False
    end: bool = False
    field: str = "action"
    idle: Literal["zero", "still"] = "zero"
    tolerance: Annotated[float, Field(ge=0)] = 0.0


class Bound(Section):
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min must not be above max")
        return self


class Limits(Section):
    depth: Annotated[int, Field(gt=0, le=150)] = 32
    fields: Count = 4096
    decoded_bytes: Count = 1 << 42
    expansion: Count = 10_000


class SourceSplit(Section):
    group: str | None = None
    fixed: Literal["train", "val", "test", "own"] | None = None


class SplitSettings(SourceSplit):
    train: Fraction | None = None
    val: Fraction | None = None
    test: Fraction = 0.0
    salt: str = ""

    @property
    def fractions(self) -> tuple[float, float, float]:
        """The fractions of train, val and test. Those not given take up the remainder."""
        val = self.val
        if val is None:
            val = min(0.1, 1 - self.test) if self.train is None else 1 - self.train - self.test
        train = 1 - val - self.test if self.train is None else self.train
        return round(train, 12), round(val, 12), self.test

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        if min(self.fractions) < 0 or abs(sum(self.fractions) - 1) > _FRACTION_TOLERANCE:
            raise ValueError("train, val and test must add up to 1")
        return self


class _Settings(Section):
    """What can differ from one source to the next."""

    read: ReadSettings = ReadSettings()
    roles: RoleSettings = RoleSettings()
    fields: FieldSettings = FieldSettings()
    cameras: CameraSettings = CameraSettings()
    align: AlignSettings = AlignSettings()
    cut: CutSettings = CutSettings()
    trim: TrimSettings = TrimSettings()
    checks: dict[str, Level] = {}
    bounds: dict[str, Bound] = {}
    limits: Limits = Limits()


class Override(_Settings):
    """A `[[sources]]` entry: settings for the sources that match a pattern."""

    match: str
    split: SourceSplit = SourceSplit()

    def matches(self, root: str, path: str) -> bool:
        """Whether the pattern matches a run of whole names, from the root folder downwards."""
        pattern = self.match.replace("\\", "/").removeprefix("./").replace("**/", "*").strip("/")
        name = f"/{os.path.basename(root)}/{path}/"
        return fnmatchcase(name, f"*/{pattern}/*")


class Recipe(_Settings):
    duplicates: Literal["skip", "keep"] = "skip"
    split: SplitSettings = SplitSettings()
    sources: list[Override] = []

    def settings(self) -> dict[str, Any]:
        """The settings that differ from the defaults, so a new key changes no stored recipe."""
        settings = _without_empty(self.model_dump(mode="json", exclude_defaults=True))
        if self.sources:  # An override may well set a key back to its default.
            settings["sources"] = [
                o.model_dump(mode="json", exclude_unset=True) for o in self.sources
            ]
        return settings

    def readings(self) -> Callable[[str, str], str]:
        """A function from a source's root and path to its own settings, as canonical JSON.

        A source is read again when these change, so they leave out the split's fractions and salt.
        """

        @cache
        def merged(matching: tuple[int, ...]) -> str:
            settings = self.settings()
            split, overrides = settings.pop("split", {}), settings.pop("sources", [])
            settings["split"] = {
                key: split[key] for key in SourceSplit.model_fields if key in split
            }
            for changes in (overrides[i] for i in matching):
                for name in changes.keys() - {"match"}:
                    settings[name] = {**settings.get(name, {}), **changes[name]}
            own = parse_recipe(settings, "The recipe").settings()
            return json.dumps(own, sort_keys=True, separators=(",", ":"))

        if not self.sources:
            return lambda root, path: merged(())
        return lambda root, path: merged(
            tuple(i for i, override in enumerate(self.sources) if override.matches(root, path))
        )

    def changed(self, section: str, **values: Any) -> "Recipe":
        """A copy with these values replaced in one section."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})


@lru_cache(maxsize=256)
def recipe_of(reading: str) -> Recipe:
    """The settings that `Recipe.readings` gave for a source."""
    return parse_recipe(json.loads(reading), "A recipe in the store")


def _without_empty(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value != {}}


def load_recipe(path: str | os.PathLike[str]) -> Recipe:
    if not isinstance(path, str | os.PathLike):
        raise RecipeError(f"recipe must be the path of a TOML file, not {path!r}.")
    try:
        data = Path(path).expanduser().read_bytes()
        utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))  # As PowerShell and Notepad may write.
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
        settings = tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except OSError as error:
        raise RecipeError(
            f"Cannot read the recipe {path}: {error.strerror}. Check the path."
        ) from error
    except UnicodeDecodeError as error:
        raise RecipeError(f"The recipe {path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise RecipeError(f"The recipe {path} is not valid TOML: {error}.") from error
    return parse_recipe(settings, f"The recipe {path}")


def parse_recipe(settings: Mapping[str, Any], subject: str) -> Recipe:
    try:
        return Recipe.model_validate(settings)
    except ValidationError as error:
        problems = "".join(f"\n  {_describe(problem)}" for problem in error.errors())
        raise RecipeError(f"{subject} is not valid:{problems}") from error


def _describe(problem: Mapping[str, Any]) -> str:
    """One of pydantic's validation errors, as a line that names the key and the remedy."""
    path = problem["loc"]
    key = ".".join(map(str, path))
    if problem["type"] == "missing":
        return f"{key}: this key is needed."
    nested = isinstance(problem["input"], dict) and problem["type"] != "value_error"
    if nested and ("bounds" in path[:-1] or "fields" in path[:-2]):
        return f'{key}: a name with a dot needs quotes, as in "observation.image".'
    if problem["type"] != "extra_forbidden":
        return f"{key}: {problem['msg'].removeprefix('Value error, ')}, not {problem['input']!r}."
    if "bounds" in path[:-1]:
        return f"{key}: there is no such key. Use 'min' and 'max'."
    in_override = path[0] == "sources" and len(path) > 2
    model: Section = Override(match="") if in_override else Recipe()
    known = [name for name, _ in model]
    for name, section in model:
        if isinstance(section, Section):
            known += [f"{name}.{setting}" for setting in type(section).model_fields]
    wrong = ".".join(map(str, path[2:])) if in_override else key
    misplaced = [name for name in known if name.endswith(f".{path[-1]}") or name == path[-1]]
    hint = f" Did you mean '{misplaced[0]}'?" if misplaced else suggestion(wrong, known)
    return f"{key}: there is no such key.{hint or f' Use {listing(dict(model), 99)}.'}"
