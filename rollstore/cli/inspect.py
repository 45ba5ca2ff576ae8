"""`rollstore inspect`."""

from typing import Annotated

import typer

from rollstore.cli.options import JsonFlag, SourcesArgument
from rollstore.cli.output import FAILED, SET_ASIDE, show, working
from rollstore.episode import schema_from_json
from rollstore.errors import UsageError
from rollstore.summary import counts, explain
from rollstore.tasks import inspection
from rollstore.tasks.inspection import Report
from rollstore.units import counted

_SHOWN = 8  # Sources of each status, and quarantined episodes of each source. --json has them all.
_SHOWN_WITH_PROBLEMS = 80  # Sources that were refused or had episodes quarantined.


def inspect(
    sources: SourcesArgument,
    recipe: Annotated[
        str | None, typer.Option(metavar="FILE", help="A TOML recipe to try.")
    ] = None,
    print_recipe: Annotated[
        bool, typer.Option("--print-recipe", help="Print only the recipe for this reading.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show how logs would be read, and why. Writes nothing, and exits as `ingest` would."""
    with working(as_json):
        result = inspection.inspect(sources, recipe=recipe)
        reports = result["sources"]
        text = _only_recipe(reports) if print_recipe else _describe_all(reports)
    show(result, text, as_json)
    if not any(report["episodes"] for report in reports):
        raise typer.Exit(FAILED)
    aside = any(report["status"] == "refused" or report["quarantine"] for report in reports)
    raise typer.Exit(SET_ASIDE if aside else 0)


def _only_recipe(reports: list[Report]) -> str:
    recipes: dict[str, str] = {
        report["recipe_toml"]: report["path"]
        for report in reversed(reports)
        if report["recipe_toml"] is not None
    }
    if not recipes:
        raise UsageError(
            f"No source could be read, so there is no recipe.\n{_describe_all(reports)}"
        )
    if len(recipes) > 1:
        first, second, *_ = recipes.values()
        raise UsageError(
            f"'{first}' and '{second}' are read in different ways. Print a recipe for each, and "
            "put their settings under [[sources]] with a `match` pattern."
        )
    return next(iter(recipes)).rstrip()


def _describe_all(reports: list[Report]) -> str:
    """Every source that needs attention, and the first few of the others."""
    lines, hidden = [], 0
    room = {"read": _SHOWN, "ignored": _SHOWN, "refused": _SHOWN_WITH_PROBLEMS}
    for report in reports:
        kind = "refused" if report["quarantine"] else report["status"]
        if room[kind]:
            room[kind] -= 1
            lines += _describe(report)
        else:
            hidden += 1
    if hidden:
        lines.append(f"... and {hidden:,} more sources; --json lists them all")
    if len(reports) > 1:
        episodes = sum(report["episodes"] for report in reports)
        steps = sum(report["rows"]["kept"] for report in reports)
        lines.append(
            f"In all: {counted(episodes, 'episode')} and {counted(steps, 'step')}, before "
            "duplicates are removed."
        )
    return "\n".join(lines or ["No files were found."])


def _describe(report: Report) -> list[str]:
    if report["status"] != "read":
        return [f"{report['path']}: {report['status']}. {report['reason']}"]
    lengths, rows, why = report["lengths"], {**report["rows"]}, {**report["why"]}
    span = f", of {min(lengths):,} to {max(lengths):,} steps" if lengths else ""
    quarantined = [explain(entry) for entry in report["quarantine"]]
    if len(quarantined) > _SHOWN:
        quarantined = [*quarantined[:_SHOWN], f"... and {len(quarantined) - _SHOWN:,} more"]
    layout = [f"{report['layout']}: {why.pop('read.layout')}"] if report["layout"] else []
    sections: dict[str, list[str]] = {
        "container": [str(report["container"])],
        "layout": [*layout, *dict.fromkeys(why.values())],
        "roles": [f"{role} <- {key!r}" for role, key in report["roles"].items()],
        "episodes": [f"{report['episodes']:,}{span}: {counts(report['endings'])}"],
        "rows": [f"{rows.pop('read'):,} read: {counts(rows)}"],
        "fields": [
            f"{name}: {field}" for name, field in schema_from_json(report["fields"]).items()
        ],
        "per episode": [", ".join(report["meta"])] if report["meta"] else [],
        "not stored": [f"{key}: {reason}" for key, reason in report["dropped"].items()],
        "quarantined": quarantined,
        "warnings": [warning for warning in report["warnings"] if " not stored" not in warning],
    }
    lines = [f"{report['path']}:"]
    for title, entries in sections.items():
        lines += [f"  {'' if i else title:13}{entry}" for i, entry in enumerate(entries)]
    return lines
