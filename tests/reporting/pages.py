"""Logs with faults to report, and reading a report without a browser."""

import html
import re

import numpy as np

import rollstore


def page_of(store, folder, **options):
    return rollstore.report(store, folder / "report.html", **options).read_text()


def words(page, section):
    """The text of a section, with single spaces."""
    [body] = re.findall(rf'<section id="{section}">(.*?)</section>', page, re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def demonstrations(count=12, length=300):
    """Episode 3's `action[12]` spikes at step 201, and episode 5's `wrist` is black at step 77."""
    rng, log = np.random.default_rng(0), []
    for _ in range(count):
        action = np.sin(np.linspace(0, 9, length)[:, None] + rng.uniform(0, 6, 14)).round(3)
        top, wrist = rng.integers(0, 256, (2, length, 8, 8, 3), np.uint8)
        ends = np.arange(length) == length - 1
        log.append({"obs": top, "wrist": wrist, "action": action, "terminated": ends})
    log[3]["action"][201, 12] = 50
    log[5]["wrist"][77] = 0
    return log
