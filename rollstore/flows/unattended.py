"""What a run needs when a deployment started it, and nobody is watching."""

import os
from datetime import timedelta

from prefect import get_client
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.runtime import deployment
from prefect.settings import get_current_settings

from rollstore.errors import UsageError
from rollstore.flows.reports import best_effort
from rollstore.storage.backends import is_remote

_MISSED_BEATS = 3  # A run that misses this many heartbeats is taken for dead.


def prepare_unattended(*paths: str | None) -> None:
    """In a deployment's run, refuse relative paths, and have the server watch for crashes."""
    if deployment.id is None:
        return
    for path in filter(None, paths):
        if not (is_remote(path) or os.path.isabs(os.path.expanduser(path))):
            raise UsageError(
                f"'{path}' is a relative path, and a deployment runs in a folder of its own. Give "
                "it as an absolute one."
            )
    with best_effort():
        _watch_heartbeats(str(deployment.id))


def _watch_heartbeats(deployment_id: str) -> None:
    """Have the server mark a silent run as crashed, or it could hold the one slot for good."""
    if not (beat := get_current_settings().flows.heartbeat_frequency):
        return
    name = f"rollstore: end silent runs of {deployment_id}"
    trigger = EventTrigger(
        match={"prefect.resource.id": "prefect.flow-run.*"},
        match_related={"prefect.resource.id": f"prefect.deployment.{deployment_id}"},
        after={"prefect.flow-run.heartbeat"},
        expect={"prefect.flow-run.*"},
        for_each={"prefect.resource.id"},
        posture=Posture.Proactive,
        threshold=1,
        within=timedelta(seconds=_MISSED_BEATS * beat),
    )
    crash = ChangeFlowRunState.model_validate({"state": "CRASHED", "message": "It fell silent."})
    with get_client(sync_client=True) as client:
        if not client.read_automations_by_name(name):
            client.create_automation(AutomationCore(name=name, trigger=trigger, actions=[crash]))
