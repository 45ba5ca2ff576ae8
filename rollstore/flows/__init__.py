"""Prefect flows. Importing this package turns Prefect's analytics off, unless they are set."""

import os

# Prefect reads some of these once, when it is first imported.
for _name, _value in {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}.items():
    os.environ.setdefault(_name, _value)

from rollstore.flows.auditing import audit  # noqa: E402
from rollstore.flows.derivation import derive  # noqa: E402
from rollstore.flows.ingestion import ingest  # noqa: E402
from rollstore.flows.maintenance import maintain, verify  # noqa: E402

__all__ = ["audit", "derive", "ingest", "maintain", "verify"]
