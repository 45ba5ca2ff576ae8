"""Reading a report without a browser."""

import html
import re

import rollstore


def page_of(store, folder):
    return rollstore.report(store, folder / "report.html").read_text()


def words(page, section):
    """The text of a section, with single spaces."""
    [body] = re.findall(rf'<section id="{section}">(.*?)</section>', page, re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())
