import os
import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium on PATH")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@pytest.mark.parametrize("width", [1360, 380])
def test_the_page_stands_alone_fits_the_screen_and_keeps_names_as_text(width, browser, trial, tmp_path):
    address = shutil.copy(trial.lab.reports / "index.html", tmp_path / "alone.html").as_uri()
    page, requests, messages = browser.new_page(viewport={"width": width, "height": 800}, offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    page.goto(address)

    assert page.inner_text("h1") == "_gated is the best model so far"
    assert "gappy scores higher" in page.inner_text(".lede")
    assert page.locator("h1").bounding_box()["y"] < 200
    assert "not measured" in page.inner_text(".facts")
    assert page.locator(".changes .good b").first.inner_text() == "_gated"
    assert "seed 1 not trained" in page.inner_text("#sheet-table-summary")
    assert "not run" in page.inner_text("#sheet-audit-main")
    for summary in page.locator("summary").all():
        summary.click()
    assert page.inner_text("#sheet-table-summary h3") == "<b>50% & more</b>"
    assert sorted(page.locator("#sheet-data-classes td.name").all_text_contents()) == sorted(trial.names)

    for name in ("classes", "sizes", "confusion-base", "precision-recall-_gated", "loss-all", "gradients", "dso"):
        assert page.locator(f"#figure-{name} img").is_visible()
    for name in ("truth-0", "predictions-base-0", "predictions-_gated-0", "eigen-cam-base-0", "data-sizes"):
        assert page.locator(f"#figure-{name} img").is_visible()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.querySelectorAll('a[href^=\"#\"]')].every(a => document.querySelector(a.hash))")
    assert ([url for url in requests if not url.startswith("data:")], messages) == ([address], [])

    with page.expect_download() as download:
        page.click("#sheet-table-summary a:text('LaTeX')")
    assert download.value.path().read_bytes() == (trial.lab.reports / "tables/table-summary.tex").read_bytes()
