"""Reading sources as ingestion would, and reporting how, without writing anything."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypedDict, cast

import pyarrow as pa
import tomli_w

from rollstore.arguments import PathLike
from rollstore.episode import ENDINGS, Episodes, Schema, Signature, schema_to_json
from rollstore.logs.findings import Findings
from rollstore.logs.recipe_names import check_names
from rollstore.progress import meter, metering
from rollstore.recipe import Recipe, load_recipe, parse_recipe, recipe_of
from rollstore.storage.catalog.tables import META
from rollstore.storage.parts.part import Place
from rollstore.summary import Quarantined, RowCounts, empty_summary
from rollstore.tasks.committing.schema import conforming, majority_schema
from rollstore.tasks.merging.reading import read_store
from rollstore.tasks.plan import cost, name_sources
from rollstore.tasks.read import FOUND, read_source
from rollstore.tasks.sources.discover import (
    as_patterns,
    discover,
    on_disk,
    printable,
    sidecars_on_disk,
)
from rollstore.tasks.sources.refusals import FAULTS, container_of, refusal_for
from rollstore.tasks.sources.source import Source, SourceVerdict
from rollstore.tasks.sources.stores import newest
from rollstore.tasks.sources.strays import is_text, require_fit


class Report(TypedDict):
    """How one source would be read."""

    path: str
    status: str  # "read", "refused" or "ignored".
    reason: str | None
    container: str | None
    layout: str | None
    roles: dict[str, Any]  # Role -> the log's key or tuple position.
    why: dict[str, str]  # A setting -> the evidence for its value.
    fields: dict[str, Any]
    meta: list[str]
    episodes: int
    lengths: list[int]
    endings: dict[str, int]
    rows: RowCounts
    dropped: dict[str, str]
    quarantine: list[Quarantined]
    warnings: list[str]
    recipe_toml: str | None  # A recipe that spells this reading out.


class Inspection(TypedDict):
    sources: list[Report]


def inspect(
    sources: PathLike | Iterable[PathLike], *, recipe: PathLike | None = None
) -> Inspection:
    """How each source would be read into a new store. Returns what `inspect --json` prints."""
    patterns = as_patterns(sources)
    settings = Recipe() if recipe is None else load_recipe(recipe)
    check_names(settings)
    found = discover(patterns, None, settings)
    found = name_sources(found, [None] * len(found), set())
    signatures: dict[str, Signature] = {}
    reading = settings.readings()
    with metering(lines=False):
        meter().begin("Reading", sum(map(cost, found)))
        visits = [_Visit(s, settings, reading(s.root, s.path), signatures) for s in found]
    binary = (v.episodes for v, s in zip(visits, found, strict=True) if not is_text(s.path))
    everything = (visit.episodes for visit in visits)
    schema = majority_schema(binary, signatures) or majority_schema(everything, signatures)
    return Inspection(sources=[visit.report(schema) for visit in visits])


class _Visit:
    def __init__(
        self, source: Source, whole: Recipe, own: str, signatures: dict[str, Signature]
    ) -> None:
        self._source, self._signatures, self._whole = source, signatures, whole
        self._recipe = recipe = recipe_of(own)
        self._findings = Findings(source.path, recipe.checks)
        self._container: str | None = None
        self._verdict = source.verdict
        self.episodes: pa.Table = FOUND.empty_table()
        if source.verdict is None:
            try:
                self.episodes = self._read()
            except FAULTS as error:
                self._refuse(error)

    def report(self, schema: Schema) -> Report:
        findings = self._findings
        try:
            episodes = conforming(self.episodes, schema, self._signatures, findings)
            require_fit(self._source, len(episodes), findings)
        except FAULTS as error:
            self._refuse(error)
        if self._verdict:  # What was counted before the refusal means nothing.
            episodes = FOUND.empty_table()
            findings = Findings("", settings=findings.settings, reasons=findings.reasons)
        lengths, parts = episodes["length"].to_pylist(), self.episodes["part"].unique().to_pylist()
        fields = {name: f for part in parts for name, f in self._signatures[part].fields.items()}
        rows = {**empty_summary(None)["rows"], **findings.rows, "kept": sum(lengths)}
        status, reason = self._verdict or ("read", None)
        return Report(
            path=printable(self._source.path),
            status=status,
            reason=reason,
            container=self._container,
            layout=cast(str | None, findings.settings.get("read", {}).get("layout")),
            roles=findings.roles,
            why=findings.reasons,
            fields=schema_to_json(fields),
            meta=[name for name in episodes.column_names if name.startswith(META)],
            episodes=len(episodes),
            lengths=lengths,
            endings=dict.fromkeys(ENDINGS, 0) | Counter(episodes["ending"].to_pylist()),
            rows=cast(RowCounts, rows),
            dropped=findings.dropped,
            quarantine=findings.quarantine,
            warnings=list(findings.warnings),
            recipe_toml=None if self._verdict else self._spelled_out(),
        )

    def _read(self) -> pa.Table:
        arguments = self._recipe, self._note, self._findings, self._advance
        if self._source.is_store:
            self._container = "store"
            return read_store(newest(self._source), self._whole.split, *arguments)
        with on_disk(self._source) as path:
            container = container_of(self._source, path, self._recipe)
            self._container = container.name
            return read_source(path, container, sidecars_on_disk(self._source, path), *arguments)

    def _refuse(self, error: Exception) -> None:
        refusal = refusal_for(self._source, error)
        self._verdict = SourceVerdict(refusal.status, refusal.reason)

    def _spelled_out(self) -> str:
        """A recipe, as TOML, that gives this reading without any detection."""
        given = self._recipe.settings()
        if split := self._whole.settings().get("split"):
            given["split"] = split | given.get("split", {})
        decided = self._findings.settings
        both = {
            name: decided[name] | given.get(name, {})
            for name in ("read", "roles", "cut")
            if name in decided
        }
        return tomli_w.dumps(parse_recipe(given | both, "The printed recipe").settings())

    def _note(self, episodes: Episodes, digests: Sequence[bytes]) -> list[Place]:
        """A sink that writes nothing. A signature stands for the part that would have it."""
        signature = episodes.signature
        self._signatures[signature.text] = signature
        return [Place(signature.text, 0, 0, length) for length in episodes.lengths.tolist()]

    def _advance(self, share: float) -> None:
        meter().advance(share * cost(self._source))
