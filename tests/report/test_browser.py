"""The page in a real browser. The models are simulated; the images and labels of each `case` are real."""

import shutil
from dataclasses import replace

import pytest

from benchmarks import simulation
from detlab.report.results import Missing
from detlab.report.writing import write
from detlab.stages import report
from detlab.study.lab import Lab

A4_TEXT_WIDTH = 718
VIEWS = {
    "wide": (1360, "screen"),
    "tablet": (820, "screen"),
    "narrow": (390, "screen"),
    "printed": (A4_TEXT_WIDTH, "print"),
}
GRID = (
    "runs={base: {model: yolo11n}, lr-0_002: {model: yolo11n, train: {lr: 0.002}},"
    " a-run-with-a-rather-long-name: {model: yolo11n, train: {lr: 0.05}}}",
    "tables={rates: {title: Learning rate, baseline: base, rows: [lr-0_002, a-run-with-a-rather-long-name]},"
    " distillation: {baseline: base, rows: [taught, big], labels: {taught: YOLO11n + MGD}}}",
)
BLURS = {"big": 0.06, "base": 0.1, "lr-0_002": 0.16, "a-run-with-a-rather-long-name": 0.1, "taught": 0.06}
AUDIT = (
    "paper={title: A paper, dataset: VisDrone, format: visdrone, train_images: 16, val_images: 24, classes: 10,"
    " epochs: 3, image_size: 64, protocol: ultralytics, tables: {main: {title: Table 1, baseline: base, rows: {"
    "base: {label: Baseline, AP: 20, AP50: 35, parameters: 2.6, gflops: 6.5, latency_ms: 1.5},"
    " taught: {label: + MGD, AP: 21}, lr-0_002: {label: Slower, AP: 22}, absent: {label: Absent, AP: 25}}}}}"
)
# The words and figures that lie outside the screen or their own card, or under something else.
HIDDEN = """() => {
  const hidden = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range();
  while (walker.nextNode()) {
    const node = walker.currentNode, parent = node.parentElement;
    if (!node.data.trim() || parent.closest("nav") || !parent.checkVisibility()) continue;
    range.selectNodeContents(node);
    const text = range.getBoundingClientRect();
    for (const frame of [parent.closest("td"), parent.closest(".card"), document.documentElement]) {
      const box = frame && frame.getBoundingClientRect();
      if (box && (text.left < box.left - 1 || text.right > box.right + 1)) hidden.push(node.data);
    }
  }
  return hidden;
}"""


@pytest.fixture(scope="module")
def real(samples, study_with, tmp_path_factory):
    def real(dataset, *changes):
        lab = Lab(tmp_path_factory.mktemp(dataset))
        data = f"data={{source: '{samples / dataset}', subset: {{images: 16, val_images: 24}}}}"
        study = study_with(lab, data, *GRID, "paper=null", "evaluate={}", "exports=[]", *changes)
        simulation.curate(lab, study)
        simulation.finish(lab, study, lambda job: BLURS[job.name])
        return report.gather(lab, study)

    return real


@pytest.fixture(scope="module")
def visdrone(real):
    return real("visdrone", AUDIT)


def with_study(findings, **changes):
    return replace(findings, study=findings.study.model_copy(update=changes))


@pytest.fixture(scope="module", params=["finished", "part-done", "failed-export", "audit", "80-classes"])
def case(request, real, visdrone, exported, tmp_path_factory):
    """The address of a page, its headline, and a text that each of some elements must show."""
    plain, folder = with_study(visdrone, paper=None), tmp_path_factory.mktemp(request.param)
    if request.param == "finished":
        findings = exported(plain, taught={"cpu": 12.5, "openvino": 8.25}, base={"cpu": 12.4, "openvino": 8.2})
        headline = "Ship taught"
        shown = {
            ".file": "runs/exports/taught-0/cpu/model.onnx",
            ".facts": "12.50 ms",
            "#sheet-exports": "8.25",
            "#sheet-table-distillation": "YOLO11n + MGD",
            "#comparisons .lead": "The teacher big is not measurably better than its student taught",
            "#figure-grid-rates-0": "AP against train.lr",
            "#failures .lead": "loses most points of AP50 to",
        }
    elif request.param == "part-done":
        gone = [model for model in plain.scored if model.result.name == "taught" or model.label == "lr-0_002, seed 1"]
        missing = [Missing(name=model.result.name, seed=model.result.seed, reason="not trained") for model in gone]
        kept = [model for model in plain.scored if model not in gone]
        findings = replace(with_study(plain, exports=["taught"]), scored=kept, missing=missing)
        headline, shown = (
            "Nothing to ship yet: base leads",
            {".warning": "9 of 13 models", "#sheet-table-rates": "seed 1 not trained"},
        )
    elif request.param == "failed-export":
        findings = exported(plain, taught={"cpu": 12.5, "openvino-int8": None}, base={"cpu": 12.4, "openvino-int8": 5})
        headline = "Ship base"
        shown = {".lede": "taught is ruled out (exports: failed on openvino-int8)", "#sheet-exports": "loses 13.87 AP"}
    elif request.param == "audit":
        findings, headline = visdrone, "Nothing to ship yet: taught leads"
        shown = {"#sheet-audit-main": "refuted", ".lede": "No run is exported"}
    else:
        findings = exported(real("coco", "seeds=[0,1]"), taught={"cpu": 12.5})
        headline, shown = "Ship taught", {"#sheet-classes": "toothbrush", "#sheet-thresholds-taught": "all classes"}
    write(findings, folder)
    return (folder / "index.html").as_uri(), headline, shown


def test_nothing_is_hidden_or_cut_on_any_screen_or_on_paper(case, browser):
    address, headline, shown = case
    page = browser.new_page(offline=True)
    page.goto(address)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    for view, (width, media) in VIEWS.items():
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media)
        assert page.inner_text("h1") == headline
        assert (view, page.evaluate(HIDDEN)) == (view, [])
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        for element, text in shown.items():
            found = page.locator(element).first
            assert found.is_visible()
            assert text in found.inner_html()
        # The main tables keep their rows and columns, but on small screens.
        if view in ("wide", "printed"):
            main = page.locator("[id^=sheet-table-] thead, #sheet-exports thead, #sheet-summary thead")
            assert all(head.is_visible() for head in main.all())
    page.close()


def test_the_page_stands_alone_and_keeps_names_as_text(browser, trial, tmp_path):
    address = shutil.copy(trial.lab.reports / "index.html", tmp_path / "alone.html").as_uri()
    page, requests, messages = browser.new_page(viewport={"width": 390, "height": 800}, offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    page.goto(address)

    assert page.inner_text("h1") == "Nothing to ship yet: _gated leads"
    assert "generated demo scenes" in page.inner_text(".eyebrow")
    assert "gappy scores higher" in page.inner_text(".lede")
    assert page.locator("h1").bounding_box()["y"] < 200
    assert "not measured" in page.inner_text(".facts")
    assert "_gated" in page.locator(".changes .good b").all_inner_texts()
    assert "not run" in page.inner_text("#sheet-audit-main")
    for summary in page.locator("summary").all():
        summary.click()
    assert page.inner_text("#sheet-table-summary h3") == "<b>50% & more</b>"
    assert sorted(page.locator("#sheet-data-classes td.name").all_text_contents()) == sorted(trial.names)

    for name in ("classes", "sizes", "confusion-_gated", "precision-recall-base", "loss-all", "gradients", "dso"):
        assert page.locator(f"#figure-{name} img").is_visible()
    for name in ("truth-0", "predictions-base-0", "predictions-_gated-0", "eigen-cam-base-0", "data-sizes"):
        assert page.locator(f"#figure-{name} img").is_visible()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate(HIDDEN) == []
    assert page.evaluate("[...document.querySelectorAll('a[href^=\"#\"]')].every(a => document.querySelector(a.hash))")
    assert ([url for url in requests if not url.startswith("data:")], messages) == ([address], [])

    picture = page.locator("#figure-predictions-_gated-0 img")
    widths = [picture.bounding_box()["width"]]
    for _ in range(2):
        picture.click()
        widths.append(picture.bounding_box()["width"])
    assert widths[1] > 2 * widths[0] == 2 * widths[2]

    with page.expect_download() as download:
        page.click("#sheet-table-summary a:text('LaTeX')")
    assert download.value.path().read_bytes() == (trial.lab.reports / "tables/table-summary.tex").read_bytes()
