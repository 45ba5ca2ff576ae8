"""Text and numbers, as the page shows them."""

import math

from rollstore.text import visible


def text(value: object, most: int = 120) -> str:
    """Something from a log, with what is invisible spelled out and a long middle left out."""
    whole = str(value)
    ends = whole if len(whole) <= 2 * most else whole[:most] + whole[-most:]
    shown = visible(ends)
    return shown if len(shown) <= most else f"{shown[: most // 2]} … {shown[-(most // 2) :]}"


def number(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value:,}"
    if math.isnan(value):
        return "NaN"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value + 0.0:,.4g}"


def percent(part: int, whole: int) -> str:
    """A share as a percentage, which is 0% or 100% only when that is exact."""
    if part in (0, whole):
        return "100%" if part else "0%"
    share = part / whole
    if share < 0.001:
        return "<0.1%"
    if share > 0.999:
        return ">99.9%"
    return f"{share:.1%}"
