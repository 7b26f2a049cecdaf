"""The manual's code runs, its links lead somewhere, and its reference is current.

The Python blocks of a page form one script, `model.py`. A block after the line
``<!-- illustration -->`` is only checked for syntax. A text block right after one that prints
shows lines of its output, with ``...`` for those left out.
"""

import contextlib
import io
import re
from pathlib import Path

import api_reference
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"(?P<illustration><!-- illustration -->\s+)?```python\n(?P<code>.*?)```\n"
    r"(?:\n```text\n(?P<shown>.*?)```)?",
    re.DOTALL,
)


def text_of(page):
    return page.read_text(encoding="utf-8")


def prose_of(page):
    return re.sub(r"```.*?```", "", text_of(page), flags=re.DOTALL)


def anchors_of(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


# tests/inspection/test_inspection_page.py runs that page, and compares all of its output.
WITH_CODE = [page for page in PAGES if BLOCK.search(text_of(page)) and page.stem != "inspection"]


@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script, scope, so_far = tmp_path / "model.py", {"__name__": "model"}, ""
    blocks = list(BLOCK.finditer(text_of(page)))
    script.write_text("".join(b["code"] for b in blocks if not b["illustration"]), "utf-8")
    for block in blocks:
        code = compile("\n" * so_far.count("\n") + block["code"], script, "exec")
        if block["illustration"]:
            continue
        so_far += block["code"]
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(code, scope)
        if printed := output.getvalue():
            unread = iter(printed.splitlines())
            for line in (block["shown"] or "").splitlines():
                assert line.strip() == "..." or line in unread, f"{line}\nis not in\n{printed}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    prose = prose_of(page)
    for link in re.findall(r"\]\((?!\w+:)(.*?)\)", re.sub(r"`[^`]*`", "", prose)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link
    for path in re.findall(r"\b(?:symcomp|tests|examples)/[\w/]+(?:\.py|\.txt)?", text_of(page)):
        assert (ROOT / path).exists(), path


def test_the_reference_is_current():
    assert text_of(api_reference.PAGE) == api_reference.page(), (
        "run python tests/support/api_reference.py"
    )
