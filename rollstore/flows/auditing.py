"""The flow that audits a store, and leaves its findings as an artifact."""

from rollstore import auditing
from rollstore.auditing.findings import Audit, exclude_command, headline, worst
from rollstore.flows.reports import literal, log_outcome, log_warnings, save_artifact, table
from rollstore.flows.store_flow import store_flow
from rollstore.flows.unattended import prepare_unattended
from rollstore.tasks.prefect_tasks import step

_audit = step("audit", auditing.audit)
_COLUMNS = ("id", "score", "check", "detail")


@store_flow
def audit(store: str, label: bool = False) -> Audit:
    """Rank the episodes that stand out in a store's newest version. Findings do not fail a run."""
    prepare_unattended(store)
    outcome: Audit = _audit(store, label=label)
    log_outcome(headline(outcome))
    log_warnings(outcome["warnings"])
    rows = [{key: each.get(key) for key in _COLUMNS} for each in outcome["findings"]]
    blocks = [*map(literal, [headline(outcome), *outcome["warnings"]]), *table("Findings", rows)]
    if rows:
        command = exclude_command(outcome["store"], worst(outcome["findings"]))
        blocks += ["To exclude the worst, edit the ids and run:", literal(command)]
    save_artifact("audit", store, *blocks)
    return outcome
