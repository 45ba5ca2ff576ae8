"""What all our flows share: runs that are named after their store, and take any number of paths."""

import json
import os
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from prefect import Flow
from prefect.runtime import flow_run

from rollstore.text import visible

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_LONGEST_PATH = 50  # In a run's name.
_MOST_RECORDED_BYTES = 50_000  # Of a run's sources. A server refuses parameters of ten times that.
_RECORDED_SOURCES = 10  # Of a list that is larger.


class _StoreFlow(Flow[_Parameters, _Result]):
    def validate_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return super().validate_parameters(_map_paths(os.fspath, parameters))

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """The server's record of a call. The run itself gets the parameters as they were given."""
        record = super().serialize_parameters(_map_paths(_shown, parameters))
        sources = record.get("sources")
        if isinstance(sources, list) and len(json.dumps(sources)) > _MOST_RECORDED_BYTES:
            rest = len(sources) - _RECORDED_SOURCES
            record["sources"] = [*sources[:_RECORDED_SOURCES], f"... and {rest:,} more"]
        return record

    def with_options(self, **options: Any) -> Flow[_Parameters, _Result]:
        copy = super().with_options(**options)
        copy.__class__ = type(self)  # Prefect makes a plain `Flow`.
        return copy


def store_flow(function: Callable[_Parameters, _Result]) -> Flow[_Parameters, _Result]:
    """Make a flow of a function that has a parameter `store` or `into`."""
    return _StoreFlow(
        function, name=function.__name__, flow_run_name=_run_name, persist_result=False
    )


def name_paths(paths: Sequence[object]) -> str:
    """The end of the first path, and how many others there are."""
    first = visible(str(paths[0])) if paths else "nothing"
    if len(first) > _LONGEST_PATH:
        first = f"...{first[3 - _LONGEST_PATH :]}"
    return f"{first} and {len(paths) - 1:,} more" if len(paths) > 1 else first


def _run_name() -> str:
    """Prefect may ask for this before it has checked the parameters."""
    given = flow_run.get_parameters()
    store = name_paths([given.get("into", given.get("store"))])
    if isinstance(sources := given.get("sources"), list | tuple):
        return f"{name_paths(sources)} into {store}"
    return f"{name_paths([given['name']])} in {store}" if "name" in given else store


def _shown(path: Any) -> str:
    return visible(os.fspath(path))


def _map_paths(function: Callable[[Any], str], value: Any) -> Any:
    """Apply a function to each text or `Path` among parameters."""
    if isinstance(value, dict):
        return {name: _map_paths(function, each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_map_paths(function, each) for each in value]
    return function(value) if isinstance(value, str | os.PathLike) else value
