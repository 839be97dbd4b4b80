import shutil
from dataclasses import replace

import pandas as pd
import pytest

from fedboost.runs.report.page import page_of
from fedboost.runs.report.record import StoredRun
from fedboost.runs.summary import Fault

PHONE, DESKTOP = 360, 1280


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium")):
        pytest.skip("no chromium on the PATH; on Debian, apt-get install chromium")
    with playwright.sync_playwright() as driver:
        yield (browser := driver.chromium.launch(executable_path=path))
        browser.close()


def visit(browser, path, width):
    """Open the page offline, seeing that it asks for nothing else and reports no error."""
    page, noise = browser.new_page(viewport={"width": width, "height": 700}, offline=True), []
    page.on("request", lambda request: noise.append(request.url))
    page.on("console", lambda message: noise.append(message.text))
    page.goto(path.as_uri())
    assert noise == [path.as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_the_page_opens_offline_with_names_as_text(browser, exact_run, hostile, width):
    page = visit(browser, exact_run / "report.html", width)
    titles = page.locator("h2").all_inner_texts()
    assert titles[:5] == ["Decision", "Figures", "Sites", "Faults", "For the researcher"]
    assert page.locator("script, img").count() == 0
    assert page.evaluate("window.ran") is None
    for title in ("Sites", "Weights", "Domains"):
        names = section(page, title).locator("tbody th").all_inner_texts()
        assert set(names) == set(hostile)
    assert "λ" in section(page, "Domains").locator("thead").inner_text()
    assert page.locator("svg text").first.bounding_box()["height"] >= 9


def test_a_thousand_predictors_and_clients_fold_away(browser, exact_run, tmp_path):
    run, names = StoredRun.load(exact_run), [f"name {number}" for number in range(1000)]
    summary = run.summary
    summary.domains = [summary.domains[0].model_copy(update={"name": name}) for name in names]
    summary.sites = [summary.sites[0].model_copy(update={"name": name}) for name in names]
    summary.faults = [Fault(client=name, kind="late", first="round 1") for name in names]
    html, _ = page_of([replace(run, weights=pd.Series(0.001, names))])
    (path := tmp_path / "report.html").write_text(html, encoding="utf-8")
    page = visit(browser, path, PHONE)
    assert page.evaluate("document.documentElement.scrollHeight") < 9 * 700
    weights = section(page, "Weights")
    last = weights.locator("tbody th").last
    assert not last.is_visible()
    weights.get_by_text("The other 988").click()
    assert last.is_visible()
    assert last.inner_text() == "name 999"
