"""Recipes: optional TOML that says how to read and split sources."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from rollstore.errors import RecipeError, listing, suggestion

Fraction = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class Read(Section):
    key: str | None = None
    layout: Literal["auto", "flat", "episodes"] = "auto"
    multi_agent: bool | None = None


class Roles(Section):
    """The key of the log that plays each role, where its name does not say so."""

    observation: str | None = None
    next_observation: str | None = None
    action: str | None = None
    reward: str | None = None
    terminated: str | None = None
    truncated: str | None = None
    done: str | None = None
    first: str | None = None


class Cut(Section):
    inner_flags: Literal["auto", "cut", "keep"] = "auto"
    next_observation: Literal["auto", "cut", "keep"] = "auto"
    absorbing: Literal["auto", "none", "indicator", "repeat"] = "auto"
    done_means: Literal["terminated", "truncated"] | None = None
    time_limit: Annotated[int, Field(gt=0)] | None = None


class Split(Section):
    train: Fraction | None = None
    val: Fraction | None = None
    test: Fraction = 0.0
    salt: str = ""

    @property
    def fractions(self) -> tuple[float, float, float]:
        """Train, val and test. What is not given takes up the remainder."""
        val = self.val
        if val is None:
            val = min(0.1, 1 - self.test) if self.train is None else 1 - self.train - self.test
        train = 1 - val - self.test if self.train is None else self.train
        return round(train, 12), round(val, 12), self.test

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        if min(self.fractions) < 0 or abs(sum(self.fractions) - 1) > 1e-6:
            raise ValueError("train, val and test must add up to 1")
        return self


class Recipe(Section):
    duplicates: Literal["skip", "keep"] = "skip"
    read: Read = Read()
    roles: Roles = Roles()
    cut: Cut = Cut()
    split: Split = Split()

    def settings(self) -> dict[str, Any]:
        """What differs from the defaults, so that adding a key changes no stored recipe."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def reading(self) -> str:
        """The settings that a source must be read again for, as canonical JSON."""
        settings = self.settings()
        settings.pop("split", None)
        return json.dumps(settings, sort_keys=True, separators=(",", ":"))


def load_recipe(path: str | os.PathLike[str]) -> Recipe:
    try:
        settings = tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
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
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] != "extra_forbidden":
        return f"{key}: {problem['msg'].removeprefix('Value error, ')}, not {problem['input']!r}."
    known = [
        f"{section}.{name}" if name else section
        for section, value in Recipe()
        for name in (type(value).model_fields if isinstance(value, Section) else [""])
    ]
    return f"{key}: there is no such key.{suggestion(key, known) or f' Use {listing(known, 99)}.'}"
