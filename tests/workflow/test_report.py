"""Tests the HTML report of a partly built study, in a real browser."""

import base64
import gzip
import json
import re
import shlex
import shutil

import pandas as pd
import pytest
from checkout import Checkout
from playwright.sync_api import sync_playwright

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("report")]

TITLE = "<script>alert(1)</script> *50%* of `it's` {{ 7 * 7 }}_"
OWN = {
    "figures": {
        "mine": {
            "title": TITLE,
            "dataset": "digits",
            "images": 24,
            "panels": [{"rows": "standard"}],
        }
    }
}
CONFIG = "--config", f"own={json.dumps(OWN)}"
TARGETS = "results/figures/fig2.pdf", "results/tables/table2_none.csv", "results/figures/mine.pdf"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    checkout = Checkout(tmp_path_factory.mktemp("report"))
    assert "no figure or table yet" in checkout.robustlens("report")
    checkout.run(*TARGETS, *CONFIG)
    trained = checkout.weights()
    assert "Wrote results/tables/claims.csv and results/report" in checkout.robustlens("report")
    assert checkout.weights() == trained
    return checkout


@pytest.fixture(scope="module")
def page(built, tmp_path_factory):
    """Open a copy of the report, away from its folder, in a browser that is offline.

    `page.requests` lists the addresses that the page asked for.
    """
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    alone = tmp_path_factory.mktemp("alone") / "index.html"
    shutil.copy(built.folder / "results/report/index.html", alone)
    with sync_playwright() as playwright:
        opened = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        opened.requests, opened.complaints = [], []
        opened.on("request", lambda request: opened.requests.append(request.url))
        opened.on("console", lambda message: opened.complaints.append(message.text))
        opened.goto(alone.as_uri())
        yield opened


def test_the_page_needs_nothing_but_itself(page):
    assert [url for url in page.requests if not url.startswith("data:")] == [page.url]
    assert page.complaints == []
    widths = page.eval_on_selector_all("img", "all => all.map(one => one.naturalWidth)")
    assert len(widths) == 1 + 2
    assert min(widths) > 500
    for link in page.locator("a[href^='#']").all():
        assert page.locator(link.get_attribute("href")).count() == 1


@pytest.mark.parametrize("width", [375, 1280])
def test_it_fits_the_screen(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == width
    edges = [element.bounding_box() for element in page.locator(".claims .number").all()]
    assert max(box["x"] + box["width"] for box in edges) <= width
    assert page.locator("img").first.bounding_box()["y"] < 800


def test_verdicts_come_first_and_the_demo_confirms_nothing(page):
    assert page.locator("h2").all_inner_texts()[:3] == [
        "Contents",
        "Cianfarani et al. 2022",
        "Your own",
    ]
    assert page.locator("#answer .verdict").all_inner_texts() == ["inconclusive: 5"]
    assert page.locator(".claims .verdict").all_inner_texts() == ["inconclusive"] * 5
    assert "The demo scale is no evidence" in page.locator("#answer").inner_text()
    assert page.locator("body").inner_text().count("no evidence") == 1
    assert page.locator("#fig2 .claims li").count() == 3


def test_a_figure_has_its_caption_settings_and_numbers(page, built):
    section = page.locator("#fig2")
    assert "distant layers" in section.locator("figcaption").inner_text()
    assert "Scale: demo." in section.locator(".settings").text_content()
    assert section.locator("details tr").count() == 1 + 4
    embedded = base64.b64decode(section.locator("a[download]").get_attribute("href").split(",")[1])
    assert gzip.decompress(embedded) == (built.folder / "results/figures/fig2.csv").read_bytes()
    assert "94.92" in page.locator("#table2_none table").inner_text()


def test_claims_that_need_a_gpu_come_with_their_command_and_hours(page):
    text = page.locator("#gpu").text_content()
    assert "The standard network has the published accuracy on clean images." in text
    assert re.search(r"[\d.]+ hours of .*\s+robustlens run table2 --config scale=paper", text)
    assert "distant layers than a standard one" not in text


def test_a_users_title_stays_text(page):
    assert page.locator("#mine h3").inner_text() == f"mine: {TITLE}"
    assert page.locator("script").count() == 0


def test_a_figures_command_is_the_one_that_built_it(page, built):
    program, *words = shlex.split(page.locator("#mine pre").text_content())
    assert program == "robustlens"
    assert "Nothing to be done" in built.robustlens(*words)


def test_claims_are_measured_only_from_what_is_built_and_current(built, tmp_path):
    copy = Checkout(tmp_path, built)
    claims = pd.read_csv(tmp_path / "results/tables/claims.csv", index_col="claim")
    cells = pd.read_csv(tmp_path / "results/figures/fig2.csv").groupby("panel")["value"]
    across = cells.mean()["(d) Standard against robust"]
    assert claims.loc["robust_unlike_standard", "value"] == pytest.approx(across)
    assert claims.loc["pgd_like_trades", "reason"].startswith("Not built, or stale: build fig14.")
    assert copy.run("results/tables/claims.csv", "--dry-run", *CONFIG)["write_table"] == 1

    copy.edit("activations/cross.py", "SMALLEST_QUARTER = 128", "SMALLEST_QUARTER = 129")
    copy.robustlens("report")
    claims = pd.read_csv(tmp_path / "results/tables/claims.csv", index_col="claim")
    assert claims["value"].dropna().index.tolist() == [
        "table2_none_clean",
        "table3_1_standard_clean",
    ]
    assert (tmp_path / "results/report/index.html").read_text().count("This is stale") == 2


def test_snakemakes_own_report_has_the_captions(built):
    built.run(*TARGETS, "--report", "snakemake.html", *CONFIG)
    text = (built.folder / "snakemake.html").read_text(encoding="utf-8")
    captions = [json.loads(quoted) for quoted in re.findall(r'"caption": (".*?[^\\]")', text)]
    assert sum("distant layers are alike. Scale: demo." in caption for caption in captions) == 1
    assert (
        sum("&lt;script&gt;alert(1)&lt;/script&gt; *50%* of `it" in caption for caption in captions)
        == 1
    )
