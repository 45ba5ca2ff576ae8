"""The `buffer` table, which makes a version the checkpoint of a replay buffer."""

import io
import json
from typing import Any

import numpy as np
import pyarrow as pa

from rollstore.storage.catalog.tables import BUFFER_TABLE


def state_to_table(state: dict[str, Any]) -> pa.Table:
    """`state` is a tree of JSON values and NumPy arrays."""
    arrays: list[bytes] = []

    def placeholder(array: Any) -> dict[str, int]:
        np.save(file := io.BytesIO(), array, allow_pickle=False)
        arrays.append(file.getvalue())
        return {"$array": len(arrays)}

    document = json.dumps(state, default=placeholder).encode()
    return pa.table({"value": [document, *arrays]}, BUFFER_TABLE)


def state_from_table(table: pa.Table) -> dict[str, Any]:
    values = table["value"].to_pylist()

    def resolved(node: dict[str, Any]) -> Any:
        return np.load(io.BytesIO(values[node["$array"]])) if "$array" in node else node

    return dict(json.loads(values[0], object_hook=resolved))
