"""The HTML report, in a real browser."""

import shlex
import shutil
from datetime import timedelta

import pytest
from playwright.sync_api import sync_playwright

from loopx.agents import transcript
from loopx.agents.events import Said, ToolCall
from loopx.runtime.reporting import page as report_page
from tests.cli.screens import INERT, NASTY
from tests.hosts.support import posix_only

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = [posix_only, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")]
OPEN_ALL = "document.querySelectorAll('details').forEach(one => one.open = true)"


@pytest.fixture
def visit():
    """Opens a goal's page. It may load nothing else, and raise no dialog or error."""
    surprises = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)

        def visit(world, width=1200, **options):
            address = f"file://{world('report --html page.html')['html']}"
            page = browser.new_page(viewport={"width": width, "height": 800}, offline=True, **options)
            page.on("request", lambda request: request.url == address or surprises.append(request.url))
            for event in ("dialog", "console", "pageerror"):
                page.on(event, lambda what: surprises.append(what))
            page.goto(address)
            return page

        yield visit
        browser.close()
    assert surprises == []


def add_to_transcript(world, number, events):
    name = world(f"log {number}")["turn"]["turn_instance_id"]
    (folder := world.project / ".loopx/runs/g").mkdir(parents=True, exist_ok=True)
    transcript.append(str(folder / f"{name}.log"), events)


def test_every_text_stays_text_and_the_page_fits_a_phone_in_the_dark(project, visit):
    (project.out / "nasty").write_text(f"{NASTY}\n{'w' * 300}\n", encoding="utf-8")
    project("goal set --objective", NASTY)
    project.script("one", 'cat $OUT/nasty | tee a.txt; loopx settle --outcome done --evidence "$(cat a.txt)"')
    project.add(NASTY, f"--todo-id one --verify {shlex.quote(f'cat a.txt # {NASTY}')}")
    project("todo cancel --reason", NASTY, project.add("w" * 300))
    project("gate ask", NASTY, "--blocks", project.add("Later"))
    project.run("--once")
    add_to_transcript(project, 1, [ToolCall("", "", NASTY, False, True, True, NASTY)])
    page = visit(project, width=320, color_scheme="dark")
    assert not page.locator("#turn-1").is_visible()
    page.click("#timeline a")
    assert page.locator("#turn-1").is_visible()
    page.evaluate(OPEN_ALL)
    places = (
        "h1",
        ".attention",
        ".todo .title",
        "#todo-one dd code",
        ".prose",
        ".patch .added",
        ".action.said",
    )
    for place in (*places, ".action.ran summary", ".action.ran pre", ".action.check pre", "#todo-todo-1"):
        assert any(INERT in text for text in page.locator(place).all_text_contents()), place
    assert INERT in page.title()
    assert INERT in page.get_attribute("#timeline a", "title")
    assert page.locator("img, script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 320

    def brightness(shown, colour):
        return shown.evaluate(f"+getComputedStyle(document.body).{colour}.match(/\\d+/g)[1]")

    light = visit(project, color_scheme="light")
    assert brightness(page, "backgroundColor") < 50 < 200 < brightness(page, "color")
    assert brightness(light, "color") < 50 < 200 < brightness(light, "backgroundColor")


def test_the_charts_are_to_scale_and_a_long_wait_is_shortened(world, visit):
    world("goal set --max-cost-usd 8")
    for name, minutes, cost, pause in (("alice", 10, 1, 0), ("bob", 30, 3, 5000), ("alice", 20, 2, 0)):
        world.add(f"Work for {minutes}")
        world.begin(f"--agent-id {name}")
        world.wait(minutes=minutes)
        world(f"settle --agent-id {name} --outcome done --cost-usd {cost}")
        world.now += timedelta(minutes=pause)
    page = visit(world)
    first, second, third = (page.locator(f"a[href='#turn-{n}']").bounding_box() for n in (1, 2, 3))
    assert (second["width"], third["width"]) == pytest.approx((3 * first["width"], 2 * first["width"]), abs=1)
    assert first["y"] == third["y"] < second["y"]
    assert 0 < third["x"] - second["x"] - second["width"] < first["width"]
    line, plot = page.locator("#cost .area").bounding_box(), page.locator("#cost svg").bounding_box()
    assert line["height"] / plot["height"] == pytest.approx(6 / 8, abs=0.01)


def test_a_long_transcript_is_cut_with_the_command_for_the_rest(world, visit, monkeypatch):
    monkeypatch.setattr(report_page, "TRANSCRIPT_CHARACTERS", 5000)
    world.add("Work")
    world.turn()
    add_to_transcript(world, 1, [Said(f"line {number}") for number in range(1000)])
    said = visit(world).locator(".action > div").all_text_contents()
    assert (said[0], len(said) < 30, "loopx log 1" in said[-1]) == ("line 0", True, True)
    assert len(world("log 1")["actions"]) == 1000
