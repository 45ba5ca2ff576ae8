"""Showing text that came from a log, so that it stays text."""


def visible(text: str, keep: str = "") -> str:
    """The text with each control or invisible character spelled out, unless it is in `keep`."""
    return "".join(
        each if each.isprintable() or each in keep else repr(each)[1:-1] for each in text
    )
