"""The report as Chromium shows and prints it."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from cabinbench import workflows
from tests.support import write_grey_clips, write_model

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
SCREEN = {"width": 1280, "height": 720}
A4 = {"width": 718, "height": 1000}  # CSS pixels, within the margins
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """The page, and everything that it asked for, said or threw."""
    folder = tmp_path_factory.mktemp("browser")
    data = write_grey_clips(folder, {"calm": range(121, 127), "fight": range(129, 135)})
    (folder / "fight/129.mkv").rename(folder / f"{MARKUP}.mkv")
    data.write_text(data.read_text().replace("fight/129", MARKUP))
    (folder / "gate.yaml").write_text(
        "attacks: ['fgsm:eps=1..8', 'bsc:queries=20,size=6', 'glare:strength=5']\n"
        "independent: true\n"
        "requirements: [accuracy is at least 50%, accuracy under fgsm is at least 80%]"
    )
    model = write_model(folder, "brightness", name=MARKUP)
    workflows.evaluate(
        model, data, out=folder / "run", suite=folder / "gate.yaml", defences=["h264"]
    )
    with sync_playwright() as driver:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        page, events = browser.new_page(viewport=SCREEN), []
        page.on("request", lambda request: events.append(request.url))
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(repr(event)))
        page.goto((folder / "run/report.html").as_uri())
        yield page, events
        browser.close()


def test_it_asks_for_nothing_and_shows_every_picture(shown):
    page, events = shown
    assert [event for event in events if not event.startswith("data:")] == [page.url]
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) > 20
    assert all(widths)
    assert page.inner_text("body").count(MARKUP) > 1


def test_the_first_screen_says_whether_the_requirements_are_met_and_why(shown):
    header = shown[0].locator("header")
    for part in (".outcomes", ".columns table"):
        box = header.locator(part).bounding_box()
        assert box["y"] + box["height"] <= SCREEN["height"]
    assert header.locator("li").first.bounding_box()["y"] < SCREEN["height"]
    assert "fail" in header.locator("h1").inner_text().lower()
    failed, passed = header.locator(".outcomes tr").all_inner_texts()
    assert passed.startswith("Pass") and "The whole interval meets it" in passed
    assert failed.startswith("Fail") and "None of the interval meets it" in failed


@pytest.mark.parametrize("width", [400, 1200, 1920])
def test_the_page_fits_the_screen_and_no_outcome_is_split(shown, width):
    page, _ = shown
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    lines = """[...document.querySelectorAll('.outcome')].map(cell => {
        cell.textContent = 'Inconclusive';
        const range = document.createRange();
        range.selectNodeContents(cell);
        return range.getClientRects().length;
    })"""
    assert set(page.evaluate(lines)) == {1}


def test_nothing_is_cut_off_in_print(shown):
    page, _ = shown
    page.emulate_media(media="print", color_scheme="dark")
    page.set_viewport_size(A4)
    edges = "[...document.querySelectorAll('table, img')].map(e => e.getBoundingClientRect().right)"
    assert max(page.evaluate(edges)) <= A4["width"]
    ink = page.evaluate("getComputedStyle(document.body).color.match(/\\d+/g).map(Number)")
    assert max(ink[:3]) < 80
    assert page.pdf(format="A4").count(b"/Type /Page\n") > 1
