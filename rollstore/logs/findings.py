"""What is learned about one source on the way, besides its episodes."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from rollstore.errors import SourceError
from rollstore.summary import Quarantined, explain


@dataclass
class Findings:
    """The row counts, warnings, quarantined episodes and decisions from reading one source."""

    source: str
    levels: Mapping[str, str] = field(default_factory=dict)  # The recipe's `checks`.
    # Roles that the store lacks. A log whose columns were joined into one would not fit it.
    absent_roles: frozenset[str] = frozenset()
    # From a key and its rows of text to the pictures that they name, if they do.
    pictures: Callable[[str, Any], Any] | None = None
    rows: Counter[str] = field(default_factory=Counter)
    warnings: dict[str, None] = field(default_factory=dict)  # An ordered set.
    doubts: dict[str, None] = field(default_factory=dict)  # The warnings that offer a reading.
    quarantine: list[Quarantined] = field(default_factory=list)
    dropped: dict[str, str] = field(default_factory=dict)  # Keys that were not stored, and why.
    derived: dict[str, str] = field(default_factory=dict)  # In a store: who gave which field.
    unused_rows: int = 0  # Of streams that were aligned to another's clock.
    # How it was read, for `inspect`: the settings that would say so, and the reasons in words.
    settings: dict[str, dict[str, object]] = field(default_factory=dict)
    roles: dict[str, str | int] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)

    def clear(self) -> None:
        """Forget all that was learned, before the source is read again."""
        vars(self).update(vars(Findings(self.source, self.levels, self.absent_roles)))

    def rename(self, source: str) -> None:
        """Give the source another name, in its quarantine entries too."""
        self.source = source
        for entry in self.quarantine:
            entry["source"] = source

    def warn(self, message: str, check: str | None = None) -> None:
        """Add a warning, unless the recipe turns its check off or makes it refuse the source."""
        level = self.levels.get(check or "", "warn")
        if level == "refuse":
            raise SourceError(f'{message} The recipe sets checks.{check} = "refuse".')
        if level != "off":
            self.warnings[message] = None

    def doubt(self, message: str, check: str | None = None) -> None:
        """Warn of a reading that was not taken for lack of proof. It may explain a refusal."""
        self.doubts[message] = None
        self.warn(message, check)

    def left_out(self, key: str, why: str) -> None:
        """Note that a key was not stored, and warn of it."""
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
        """Quarantine an episode that has no steps."""
        self.reject(start, 0, check="steps", field=None, expected="at least one step", found="none")

    def reject(
        self, start: int, length: int, check: str, field: str | None, expected: str, found: str
    ) -> None:
        """Quarantine the episode at row `start`, or refuse the source if the recipe says so."""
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
