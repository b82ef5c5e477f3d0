"""Operates the review page in Chromium."""

import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from ngi_jax.data.dataset import load_rows

MARKUP = '</script><!--<img src="a.png" onerror="alert(1)"> &amp;'
WORST_FIRST = ["deux mots", 'a <b> & "c"', "un"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    paths = map(shutil.which, (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"))
    if not (path := next(filter(None, paths), None)) and "CHROMIUM" not in os.environ:
        pytest.skip("needs Chromium on PATH, or its path in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def open_review(browser, run_cli, factory):
    """Returns a function that opens a tab. Tabs share storage, and must not log or load anything."""
    factory.write_image("export/a.png")
    escaped_markup = MARKUP.replace("&", "&amp;").replace("<", "&lt;")
    first_line = factory.build_page_line(1, f"<TextEquiv><Unicode>{escaped_markup}</Unicode></TextEquiv>")
    factory.write_page("export/a.xml", [first_line, *map(factory.build_page_line, (2, 3))])
    assert run_cli("read", "export", "-o", "review.html")[0] == 0
    context, failures = browser.new_context(offline=True), []
    context.on("weberror", lambda event: failures.append(event.error))
    context.on("console", lambda message: failures.append(message.text))
    context.on("request", lambda request: request.is_navigation_request() or failures.append(request.url))

    def open_tab(name="review.html", init_script=""):
        page = context.new_page()
        page.add_init_script(init_script)
        page.goto(Path(name).resolve().as_uri())
        return page

    yield open_tab
    context.close()
    assert failures == []


def get_texts(page):
    return page.locator("textarea:visible").evaluate_all("editors => editors.map(editor => editor.value)")


def enter_text(page, text):
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text(text)
    page.keyboard.press("Enter")


def download_corrections(page):
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    download.value.save_as(path := Path("Downloads", download.value.suggested_filename).resolve())
    return path


def prompts_before_closing(page):
    return not page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")


def test_keyboard_corrections_reach_merge_and_the_dataset(open_review, run_cli):
    page = open_review()
    assert get_texts(page) == WORST_FIRST
    assert page.locator(".line mark").all_text_contents() == ["mots", '"c"']
    image, editor = (page.locator(selector).first.bounding_box() for selector in (".line img", "textarea"))
    assert image["y"] + image["height"] <= editor["y"]
    assert (
        page.locator(".line img").first.evaluate("image => image.decode().then(() => image.naturalWidth)")
        == 260
    )
    expect(page.get_by_role("textbox", name="a.xml, line 2")).to_have_accessible_description(
        "50% expected errors. Doubtful words: mots"
    )
    expect(page.locator(".existing").last).to_contain_text(MARKUP)

    page.keyboard.press("Alt+ArrowDown")
    page.keyboard.type("mois")
    page.keyboard.press("Enter")
    page.keyboard.insert_text("\npasted")
    page.keyboard.press("ArrowDown")
    enter_text(page, MARKUP)
    expect(page.locator("#progress")).to_contain_text("2 of 3 lines checked")
    assert page.locator(".line mark").all_text_contents() == ['"c"'] and prompts_before_closing(page)
    path = download_corrections(page)
    assert not prompts_before_closing(page)

    assert [row.text for row in load_rows(path)] == [MARKUP, "deux mois"]
    assert run_cli("merge", path, "-o", "out", "--format", "text")[0] == 0
    expected_texts = [MARKUP, "deux mois", 'a <b> & "c" pasted']
    assert Path("out/a.txt").read_text().splitlines() == expected_texts
    page.get_by_label("Order").select_option("reading")
    assert get_texts(page) == expected_texts
    page.get_by_label("Hide checked").check()
    page.get_by_role("button", name="Revert").click()
    assert get_texts(page) == ['a <b> & "c"']


def test_edits_of_several_tabs_and_reviews_survive_closing(open_review, run_cli, factory):
    factory.write_image("other/a.png", 2, 4, 2)
    factory.write_page("other/a.xml")  # the same file name and line IDs
    run_cli("read", "other", "-o", "other.html")
    first, second, other = open_review(), open_review(), open_review("other.html")
    enter_text(first, "first")
    second.keyboard.press("ArrowDown")
    second.keyboard.type("!")
    enter_text(other, "other")
    expected_texts = ["first", 'a <b> & "c"!', "un"]
    expect(first.locator("textarea").nth(1)).to_have_value(expected_texts[1])
    for page in (first, second, other):
        page.close()
    assert get_texts(open_review("other.html")) == ["other", "deux mots", "Marlin"]
    page = open_review()
    assert get_texts(page) == expected_texts
    expect(page.locator("textarea").nth(1)).to_be_focused()
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Discard").click()
    assert get_texts(page) == get_texts(open_review()) == WORST_FIRST


def test_images_are_loaded_on_scrolling(open_review, run_cli, factory):
    lines = [factory.build_page_line(1).replace('"l1"', f'"l{index}"') for index in range(250)]
    factory.write_page("export/a.xml", lines)
    run_cli("read", "export", "-o", "review.html")
    image = open_review().locator(".line img").last
    expect(image).not_to_have_attribute("src", re.compile(""))
    image.scroll_into_view_if_needed()
    expect(image).to_have_js_property("naturalWidth", 260)


@pytest.mark.parametrize(
    "init_script",
    [
        "Object.defineProperty(window, 'localStorage', {get() { throw new DOMException() }})",
        "Storage.prototype.setItem = (key, value) => { if (value) throw new DOMException() }",
    ],
    ids=["disabled", "full"],
)
def test_without_storage_the_page_warns_and_resumes_from_a_file(open_review, init_script):
    page = open_review(init_script=init_script)
    enter_text(page, "kept")
    expect(page.get_by_role("alert")).to_be_visible()
    assert prompts_before_closing(page)
    path = download_corrections(page)
    page = open_review(init_script=init_script)
    assert get_texts(page) == WORST_FIRST
    page.locator("#file").set_input_files([path, Path("export/a.xml").resolve()])
    expect(page.get_by_role("status")).to_contain_text("a.xml is not a corrections file")
    assert get_texts(page) == ["kept", *WORST_FIRST[1:]]
    expect(page.get_by_role("checkbox", name="line 2")).to_be_checked()
