"""What is learned about one source on the way, besides its episodes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from rollstore.errors import SourceError
from rollstore.summary import Quarantined, explain


@dataclass
class Findings:
    source: str
    levels: Mapping[str, str] = field(default_factory=dict)  # The recipe's `checks`.
    rows: Counter[str] = field(default_factory=Counter)
    warnings: dict[str, None] = field(default_factory=dict)  # An ordered set.
    quarantine: list[Quarantined] = field(default_factory=list)
    dropped: dict[str, str] = field(default_factory=dict)  # Keys that were not stored, and why.
    # How it was read, for `inspect`: the settings that would say so, and the reasons in words.
    settings: dict[str, dict[str, object]] = field(default_factory=dict)
    roles: dict[str, str | int] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)

    def rename(self, source: str) -> None:
        self.source = source
        for entry in self.quarantine:
            entry["source"] = source

    def warn(self, message: str, check: str | None = None) -> None:
        level = self.levels.get(check or "", "warn")
        if level == "refuse":
            raise SourceError(f'{message} The recipe sets checks.{check} = "refuse".')
        if level != "off":
            self.warnings[message] = None

    def left_out(self, key: str, why: str) -> None:
        self.dropped[key] = why
        self.warn(f"'{key}' was not stored: {why}.", "not_stored")

    def skip_padding(self, rows: int) -> None:
        """Count rows that a layout has passed over before it made its tapes."""
        self.rows.update(read=rows, padding=rows)

    def decided(self, setting: str, value: object, reason: str | None = None) -> None:
        """Note how a question was settled. The first answer stands."""
        section, key = setting.split(".")
        self.settings.setdefault(section, {}).setdefault(key, value)
        if reason is not None:
            self.reasons.setdefault(setting, reason)

    def reject_empty(self, start: int) -> None:
        self.reject(start, 0, "steps", None, "at least one step", "none")

    def reject(
        self, start: int, length: int, check: str, field: str | None, expected: str, found: str
    ) -> None:
        entry = Quarantined(
            source=self.source,
            start=start,
            stop=start + length,
            check=check,
            field=field,
            expected=expected,
            found=found,
        )
        if self.levels.get(check) == "refuse":
            raise SourceError(f'{explain(entry)}. The recipe sets checks.{check} = "refuse".')
        self.rows["quarantined"] += length
        self.quarantine.append(entry)
