"""Putting the sections together into one page."""

import base64
import hashlib
from importlib.resources import files

import jinja2
import pyarrow.compute as pc

from rollstore.release import __version__
from rollstore.reporting import charts, wording
from rollstore.reporting.episodes import episodes_section
from rollstore.reporting.fields import fields_section
from rollstore.reporting.history import history_section
from rollstore.reporting.problems import problems_section
from rollstore.reporting.sources import read_sources, sources_section
from rollstore.reporting.splits import splits_section
from rollstore.storage.overview import overview
from rollstore.storage.store import Store, selection_of
from rollstore.summary import counts
from rollstore.units import counted, show_bytes


def render(store: Store) -> str:
    selection = selection_of(store)
    snapshot = selection.snapshot
    episodes, sources = snapshot.table("episodes"), read_sources(snapshot)
    with charts.styled():
        sections = {
            "sources": sources_section(sources, episodes),
            "splits": splits_section(selection),
            "fields": fields_section(selection),
            "problems": problems_section(snapshot, sources),
            "history": history_section(snapshot),
            "episodes": episodes_section(selection),
        }
    style, script = (_asset(name) for name in ("page.css", "sort.js"))
    return _template().render(
        sections,
        facts=overview(store),
        served=pc.count(episodes["excluded"], mode="only_null").as_py(),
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
        release=__version__, colours=charts.COLOURS, stretches=charts.STRETCHES
    )
    return environment.get_template("page.html")
