"""What is learned about one source on the way, besides its episodes."""

from collections import Counter
from dataclasses import dataclass, field

from rollstore.summary import Quarantined


@dataclass
class Findings:
    source: str
    rows: Counter[str] = field(default_factory=Counter)
    warnings: dict[str, None] = field(default_factory=dict)  # An ordered set.
    quarantine: list[Quarantined] = field(default_factory=list)

    def warn(self, message: str) -> None:
        self.warnings[message] = None

    def left_out(self, key: str, why: str) -> None:
        self.warn(f"'{key}' was not stored: {why}.")

    def reject(
        self, start: int, length: int, check: str, field: str | None, expected: str, found: str
    ) -> None:
        self.rows["quarantined"] += length
        self.quarantine.append(
            Quarantined(
                source=self.source,
                start=start,
                stop=start + length,
                check=check,
                field=field,
                expected=expected,
                found=found,
            )
        )
