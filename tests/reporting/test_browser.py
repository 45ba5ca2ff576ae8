import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import rollstore
from tests.support import episode

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
MARKUP = "\"'><img src=x onerror=alert(1)> $\\frac$ {{7*7}} 日本"
SCRIPT = "</script><script>alert(1)</script>\x1b\u202e"


@pytest.mark.skipif(CHROMIUM is None, reason="there is no Chromium or Chrome on the PATH")
def test_the_page_is_self_contained_keeps_names_as_text_sorts_and_scrubs(work):
    log = [
        episode(number, length)
        | {
            "rewards": np.linspace(0, 2 * total / length, length),
            "camera": np.random.default_rng(0).integers(0, 256, (length, 96, 96, 3), np.uint8),
            MARKUP: np.arange(length),
            "task": np.array([SCRIPT] * length),
            "operator": MARKUP,
        }
        for number, (length, total) in enumerate([(10, 9), (9, -20), (100, 1000), (4, -3)])
    ]
    log[2]["camera"][61:70] = 0
    work.read(log, name=f"{MARKUP}.pkl")
    url = rollstore.report(work.path, work.folder / "report.html").as_uri()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page, requests, complaints = browser.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda found: complaints.append(found))
        page.goto(url)

        assert page.locator("script").count() == 1
        assert page.locator("[onerror]").count() == 0
        assert page.locator("#sources td.name").all_text_contents() == [f"{MARKUP}.pkl"]
        assert MARKUP in page.locator("#fields h3").all_text_contents()
        assert "</script><script>alert(1)</script>\\x1b\\u202e" in page.inner_text("#close-ups")
        page.evaluate("Promise.all([...document.images].map((image) => image.decode()))")
        assert page.locator("#episode-2 .frames img").count() > 8

        def sorted_by(heading, column):
            page.locator("#episodes").get_by_role("button", name=heading).click()
            return page.locator(f"#episodes td:nth-child({column})").all_text_contents()

        assert sorted_by("Length", 2) == ["4", "9", "10", "100"]
        assert sorted_by("Return", 3) == ["-20", "-3", "9", "1,000"]
        assert sorted_by("Return", 3) == ["1,000", "9", "-3", "-20"]

        def seen():
            """The slider's step, the frame's step, and how far along the plots the cursor is."""
            style = page.locator("#episode-2").get_attribute("style")
            frame = page.locator("#episode-2 .screen").get_attribute("alt").split()[-1]
            return page.locator("#episode-2 input").input_value(), frame, style.split()[-1]

        for _ in range(2):
            page.locator("#findings").get_by_text("camera is blank").click()
            assert seen() == ("61", "61", "61.5%;")
            page.locator("#episode-2 input").press("ArrowLeft")
            assert seen() == ("60", "60", "60.5%;")
        page.locator("#episode-2 .track").first.click(position={"x": 1, "y": 9})
        assert seen() == ("0", "0", "0.5%;")
        assert [each for each in requests if not each.startswith("data:")] == [url]
        assert complaints == []
        browser.close()
