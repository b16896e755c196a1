"""`memcart ui`, and what a user sees there."""

import re
import subprocess
from contextlib import contextmanager

import psutil
import pytest
from playwright.sync_api import expect

import memcart
from tests.helpers import MEMCART, exploding, free_port, is_listening
from tests.report.browsing import Page

pytestmark = pytest.mark.slow


@contextmanager
def memcart_ui(folder):
    """The address that it prints. Once ended, it must leave no process behind."""
    command = [*MEMCART, "ui", str(folder), "--no-browser", "--port", str(port := free_port())]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as ui:
        try:
            address, children = ui.stdout.readline().strip(), ui.children(recursive=True)
            sockets = [connection for child in children for connection in child.net_connections()]
            assert {s.laddr for s in sockets if s.status == "LISTEN"} == {("127.0.0.1", port)}
            yield address
        finally:
            ui.terminate()
        assert ui.wait() == 0
    _, left = psutil.wait_procs(children, timeout=30)
    assert [child for child in left if child.status() != psutil.STATUS_ZOMBIE] == []
    assert not is_listening(port)


def test_a_user_finds_the_run_its_models_and_its_map(run, plant, browser, tmp_path):
    plant(exploding, [5])
    run(folder := tmp_path / "my ciphers", models=6)
    pair = memcart.load_map(folder).row(7, named=True)

    with memcart_ui(folder) as address, browser.new_page() as tab:

        def row(name):
            return tab.get_by_role("row").filter(has=tab.get_by_role("link", name=name, exact=True))

        def state(model):
            return (
                row(f"xx-yy model {model:02}")
                .locator("[col-id=runDateAndNestInfo] svg")
                .inner_html()
            )

        origin = address.partition("/?")[0]
        for path in "/", "/?token=wrong", "/get-artifact?path=map.html", "/graphql":
            assert tab.request.get(origin + path).status == 403

        tab.set_default_timeout(120_000)
        tab.set_viewport_size({"width": 1800, "height": 1100})
        tab.goto(address)
        for parent, child in ("my ciphers", "xx-yy"), ("xx-yy", "xx-yy model 00"):
            row(parent).wait_for()
            expect(row(child)).to_have_count(0)
            row(parent).get_by_role("button").first.click()
        assert state(0) == state(4) != state(5)

        tab.get_by_role("radiogroup").locator("label").nth(1).click()
        tab.get_by_placeholder("Search metric charts").fill("loss")
        expect(tab.locator(".js-plotly-plot")).to_have_count(1, timeout=120_000)
        tab.locator(".scatterlayer .js-line").nth(4).wait_for(state="attached")

        tab.get_by_role("link", name="xx-yy", exact=True).click()
        tab.get_by_role("tab", name="Artifacts").click()
        faults = []

        def note(address, fault):
            if address.startswith("blob:"):  # The page's frame, and not MLflow's own.
                faults.append(fault)

        tab.on("console", lambda said: said.type == "error" and note(said.location["url"], said))
        tab.on("request", lambda request: note(request.frame.url, request.url))
        tab.get_by_text("map.html").first.click()
        page = Page(tab, tab.frame_locator("iframe[sandbox=allow-scripts]"))
        expect(page["#notices"]).to_contain_text("model 5 diverged")
        assert page.colour_at(pair["tm"], pair["gs"])[3] > 0
        page.search(pair["source"])
        page["#export-lines"].click()
        assert str(pair["line"]) in page["#copy textarea"].input_value().split()
        page["#copy-close"].click()
        expect(page["#copy"]).to_be_hidden()
        page["#export-tsv"].click()
        expect(page["#copy textarea"]).to_have_value(re.compile(f"\t{pair['target']}\t"))
        assert page["body"].evaluate("() => location.protocol") == "blob:"
        assert faults == []
