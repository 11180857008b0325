"""The manual's examples run, its links lead somewhere, and what is generated is current."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from datetime import datetime

import pytest
from markdown_it import MarkdownIt

from loopx.runtime.binding import bind
from tests.packets import assert_coherent
from tests.world import ROOT, World

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = (
    "loopx --format json quota should-run --goal-id loopx-meta --agent-id codex-quality-qualification "
    "--available-capability network --available-capability external_evidence_poll --codex-app"
)


def blocks(page, language):
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    return "".join(token.content for token in tokens if token.type == "fence" and token.info == language)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "sh") or blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path):
    for argv in (["bash", "-ec", blocks(page, "sh")], [sys.executable, "-c", blocks(page, "python")]):
        done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "loopx " in blocks(page, "console")], ids=lambda page: page.name
)
def test_examples_that_cannot_run_here_at_least_bind(page):
    for line in blocks(page, "console").replace("\\\n", " ").splitlines():
        words = (
            shlex.split(re.split(r" [|>] ", line.removeprefix("$ "))[0], comments=True)
            if "loopx " in line
            else []
        )
        if words[:1] == ["loopx"] and "--install-completion" not in words:
            assert bind(words[1:]), line


def test_the_annotated_packet_is_a_real_one(bare):
    page, bare.now = ROOT / "docs/packet.md", datetime.fromisoformat("2026-01-05T09:00Z")
    *_, packet = map(bare, blocks(page, "sh").splitlines())
    assert json.loads(re.sub(r"(?m)^ *//.*", "", blocks(page, "jsonc"))) == packet


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(
            r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
    assert all(f"docs/{page.name}" in PAGES[0].read_text(encoding="utf-8") for page in PAGES[1:])


def test_generated_files_are_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/generate", tmp_path], check=True)
    made = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(made) == 6
    for path in made:
        assert path.read_bytes() == (ROOT / path.relative_to(tmp_path)).read_bytes(), "run scripts/generate"


@pytest.mark.parametrize("date", ["2020-01-01", "2026-01-05", "2099-12-31"])
def test_the_example_state_shows_all_four_contracts_on_any_date(tmp_path, date):
    shutil.copytree(ROOT / "state", tmp_path / "state", ignore=shutil.ignore_patterns("*lock"))
    shutil.copy(ROOT / ".loopx", tmp_path)
    clone = World(tmp_path)
    before = clone.files()
    packet = clone.spawn(EXAMPLE, env={"LOOPX_NOW": f"{date}T12:00Z"})
    assert_coherent(packet)
    assert packet["capability_gate"]["required"] == ["network", "external_evidence_poll"]
    assert packet["capability_gate"]["blocked_candidates"]
    assert packet["interaction_contract"]["user_channel"]["action_required"]
    assert packet["work_lane_contract"]["must_attempt_work"]
    assert packet["scheduler_hint"]["codex_app"]["apply_needed"]
    assert clone.files() == before


def test_the_demo_tells_its_story(bare):
    result = bare.spawn("demo")
    facts = [result[name] for name in ("goal_status", "todos_done", "turns", "failed_checks", "replays")]
    assert facts == ["closed", 3, 4, 1, 1]
    assert (result["conflicts"], result["branch"]) == (1, "loopx/counter")
    assert "Fast-forward" in result["story"][-1]["says"]
    assert bare.files() == {}
