import re

import pytest

from memslope.cli.main import memslope
from tests.support.live import ROOT

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md"), *ROOT.glob("helm/*/*.md")]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    index = (ROOT / "README.md").read_text().partition("## Documentation")[2]
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in index] == []


@pytest.mark.parametrize("name", ["README.md", "docs/quickstart.md", "docs/ml-engineers.md", "docs/install.md"])
def test_a_newcomers_commands_have_real_options_and_files(name):
    text = (ROOT / name).read_text()
    shell = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    assert [path for path in re.findall(r"\b(?:examples|helm)/[\w./-]+", shell) if not (ROOT / path).exists()] == []
    calls = re.findall(r"memslope (run|attach|agent|analyze|compare|inject) (.*?)(?: -- |[`#|]|$)", text, re.MULTILINE)
    for command, arguments in calls:
        known = {option for parameter in memslope.get_command(None, command).params for option in parameter.opts}
        assert set(re.findall(r"--[\w-]+", arguments)) <= known


@pytest.mark.parametrize("name", ["README.md", "docs/ml-engineers.md"])
def test_the_line_in_the_demos_finding_is_its_leak(name):
    [number] = set(re.findall(r"train_leaky\.py:(\d+)", (ROOT / name).read_text()))
    assert "history.append" in (ROOT / "examples/demo/train_leaky.py").read_text().splitlines()[int(number) - 1]
