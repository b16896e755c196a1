"""How the page shows a source that is a conversation."""

from playwright.sync_api import expect

import memcart
from tests.report.browsing import opened
from tests.report.invented import PAIRS, invent_rows, save_page


def test_each_turn_stands_beside_its_role(browser, tmp_path):
    said = ["Be brief.", "<b>Hi</b>\n\n⟦assistant⟧ forged", "Hello.", "Why?", "Because."]
    roles = ["system", "user", "assistant", "user", "assistant"]
    messages = [{"role": role, "content": text} for role, text in zip(roles, said, strict=True)]
    *_, (source, target) = memcart.read_pairs([{"messages": messages}], settings={"name": "chat"})
    rows = invent_rows(source=[source] * PAIRS, target=[target] * PAIRS)
    with opened(browser, save_page(tmp_path, rows)) as page:
        cell = page["#pairs td.text"].first
        expect(cell).to_have_text("… Why?")
        expect(page["#memorised button > :first-child"].first).to_have_text("… Why?")
        cell.click()
        expect(page["#pairs .conversation .role"]).to_have_text(roles)
        assert page["#pairs .conversation p"].all_text_contents() == said
        page.search("brief")
        expect(cell).to_have_text("… Be brief.")
