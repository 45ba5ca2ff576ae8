"""What TFDS says of each feature in `features.json`.

The file has two forms, which may nest in each other. The legacy one gives each feature a `type`
and a `content`. The newer one is a protobuf message in JSON, where a key such as `tensor` names the
kind of feature. The Python classes that they name are never imported.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from rollstore.logs.limits import Allowance

UNKNOWN = -1  # The size of an axis that may differ from one value to the next.
_SAME_AS = {"dataset": "sequence", "scalar": "tensor", "labeledimage": "image"}


class Feature(NamedTuple):
    """One value of a record, or a sequence of such values."""

    kind: str  # "tensor", "image", or the name of a kind that is not read.
    sequences: int  # How many sequences it lies in. An episode's steps are one.
    shape: tuple[int, ...] = ()
    dtype: str = "string"
    encoding: str = "none"  # A tensor may also be raw "bytes", or those under "zlib".


def read_features(text: bytes, allowance: Allowance) -> dict[str, Feature]:
    """Each feature by its key in a record, such as `steps/observation/image`."""

    def walk(node: Any, path: tuple[str, ...], sequences: int) -> Iterator[tuple[str, Feature]]:
        allowance.check_depth(len(path) + sequences)
        key, (kind, content) = "/".join(path), _kind_and_content(node)
        if kind == "featuresdict":
            is_legacy = ("type" in node and "proto_cls" not in node) or "jsonFeature" in node
            for name, inner in (content if is_legacy else content.get("features", {})).items():
                yield from walk(inner, (*path, name), sequences)
        elif kind == "sequence":
            yield from walk(content["feature"], path, sequences + 1)
        elif kind == "video":  # TFDS keeps a video as a sequence of pictures.
            yield key, Feature("image", sequences + 1, _shape(content)[1:], "uint8")
        elif kind in ("tensor", "image"):
            encoding = (content.get("encoding") or "none").lower()
            if encoding not in ("none", "bytes", "zlib"):
                kind = f"tensor in the encoding {encoding}"
            yield key, Feature(kind, sequences, _shape(content), content["dtype"].lower(), encoding)
        elif kind == "classlabel":
            yield key, Feature("tensor", sequences, dtype="int64")
        else:
            yield key, Feature("tensor" if kind == "text" else kind, sequences)

    return dict(sorted(walk(json.loads(text), (), 0)))


def _kind_and_content(node: dict[str, Any]) -> tuple[str, Any]:
    if "type" in node:
        name, content = node["type"], node["content"]
    elif "jsonFeature" in node:
        name, content = node["pythonClassName"], json.loads(node["jsonFeature"]["json"])
    else:
        [(name, content)] = (item for item in node.items() if isinstance(item[1], dict))
    kind = name.rpartition(".")[2].lower()
    return _SAME_AS.get(kind, kind), content


def _shape(content: dict[str, Any]) -> tuple[int, ...]:
    shape = content.get("shape", [])
    sizes = shape.get("dimensions", []) if isinstance(shape, dict) else shape
    return tuple(UNKNOWN if size is None else max(int(size), UNKNOWN) for size in sizes)
