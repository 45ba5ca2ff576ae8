"""Putting the sections together into one page."""

import base64
import hashlib
from collections.abc import Iterable
from importlib.resources import files

import jinja2
import pyarrow.compute as pc

from rollstore.release import __version__
from rollstore.reporting import charts, closeup, lines, wording
from rollstore.reporting.episodes import episodes_section, requested_ids
from rollstore.reporting.fields import fields_section
from rollstore.reporting.findings import findings_section
from rollstore.reporting.history import history_section
from rollstore.reporting.problems import problems_section
from rollstore.reporting.sources import read_sources, sources_section
from rollstore.reporting.splits import splits_section
from rollstore.storage.overview import overview
from rollstore.storage.store import Store, selection_of
from rollstore.summary import counts
from rollstore.units import counted, show_bytes


def render(store: Store, ids: Iterable[int]) -> str:
    selection = selection_of(store)
    snapshot = selection.snapshot
    episodes, sources = snapshot.table("episodes"), read_sources(snapshot)
    requested = requested_ids(snapshot, ids)
    findings = findings_section(selection, requested)
    with charts.styled():
        sections = {
            "findings": findings,
            "sources": sources_section(sources, episodes),
            "splits": splits_section(selection),
            "fields": fields_section(selection),
            "problems": problems_section(snapshot, sources),
            "history": history_section(snapshot),
            "episodes": episodes_section(selection, findings, requested),
        }
    style, script = _asset("page.css"), _asset("sort.js") + _asset("scrub.js")
    return _template().render(
        sections,
        facts=overview(store),
        served=pc.count(episodes["excluded"], mode="only_null").as_py(),
        requested=requested,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text("utf-8")


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (wording.text, wording.number, wording.percent, counted, counts, show_bytes)
    environment.filters.update({each.__name__: each for each in filters})
    environment.globals.update(
        release=__version__,
        most_findings=closeup.FINDINGS,
        stretches=lines.STRETCHES,
        width=lines.WIDTH,
        height=lines.HEIGHT,
    )
    return environment.get_template("page.html")
