"""Tests the manual's links and recorded runs; Sphinx checks the rest in `make docs`."""

import json
import re
import runpy
import shlex

import pandas as pd
import pytest
from support import ROOT

from robustlens.experiments.catalogue import OPTIONAL_TOPICS, TOPICS, Catalogue
from robustlens.settings.loading import load_settings, read_layers

DOCS = ROOT / "docs"
PAGES = [*ROOT.glob("*.md"), ROOT / "config" / "README.md", *DOCS.glob("*.md")]


def anchors(page):
    text = page.read_text(encoding="utf-8")
    headings = re.findall(r"^#+ (.*)", re.sub(r"^```.*?^```", "", text, flags=re.M | re.S), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    links = re.findall(r'(?:\]\(|src=")(?!http)([^)"\s]+)', page.read_text(encoding="utf-8"))
    for path, _, anchor in (link.partition("#") for link in links):
        target = page.parent / path if path else page
        assert target.exists(), path
        # Sphinx generates the headings of the reference pages, so they cannot be checked here.
        if anchor and not target.name.startswith("reference-"):
            assert anchor in anchors(target), f"{path}#{anchor}"


def test_every_page_that_the_code_names_exists():
    sources = [*ROOT.glob("workflow/**/*.py"), *ROOT.glob("config/**/*.yaml")]
    text = "".join(path.read_text(encoding="utf-8") for path in sources)
    named = set(re.findall(r"docs/[\w-]+\.md", text))
    assert named
    assert {name for name in named if not (ROOT / name).exists()} == set()


def test_the_gallery_has_every_target_as_the_catalogue_describes_it():
    shown = json.loads((DOCS / "gallery" / "commands.json").read_bytes())
    gallery = runpy.run_path(str(DOCS / "tools" / "record.py"))["gallery"]
    assert gallery(shown) == (DOCS / "gallery.md").read_text(encoding="utf-8")
    entries = Catalogue(load_settings()).entries.values()
    assert {entry.name for entry in entries if not entry.is_table} <= shown.keys()


def test_each_recorded_verdict_has_todays_threshold_and_a_command_that_gives_it():
    rows = pd.read_csv(DOCS / "verdicts.csv", dtype={"seeds": str}).astype(object).fillna("")
    settings_of = rows["command"].map(lambda command: command.partition("--config ")[2])
    for settings, group in rows.groupby(settings_of):
        study = Catalogue(load_settings(*read_layers([], shlex.split(settings)))).study
        targets = {names.split()[0] for names in group["targets"]}
        topics = (topic for topic in (*TOPICS, *OPTIONAL_TOPICS) if topic.target in targets)
        claims = {claim.name: claim for topic in topics for claim in topic.claims(study)}
        for row in group.itertuples():
            claim = claims[row.claim]
            bounds = [
                "" if bound is None else pytest.approx(bound)
                for bound in (claim.above, claim.below)
            ]
            assert [row.above, row.below] == bounds, row.claim
            assert (row.scale, row.seeds) == (study.settings.scale, " ".join(map(str, claim.seeds)))
