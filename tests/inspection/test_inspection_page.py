"""docs/inspection.md shows what its code prints. With UPDATE_DOCS=1, this rewrites the page."""

import contextlib
import io
import os
import re
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "inspection.md"
EXAMPLE = re.compile(r"```python\n(.*?)```\n\n```text\n(.*?)```", re.DOTALL)


def without_times(text):
    if "a call (medians" not in text:
        return text
    return sorted(re.sub(r"[\d.,]+ ?([um]?s\b|%|calls)|\s", "", x) for x in text.splitlines())


def test_the_page_shows_real_output(tmp_path, monkeypatch):
    page = PAGE.read_text(encoding="utf-8")
    examples = EXAMPLE.findall(page)
    assert len(examples) == page.count("```python") > 0
    script = tmp_path / "model.py"
    script.write_text("".join(code for code, _ in examples))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    scope, printed, lines_before = {}, [], 0
    for code, _ in examples:
        with contextlib.redirect_stdout(io.StringIO()) as out:
            exec(compile("\n" * lines_before + code, str(script), "exec"), scope)
        printed.append(out.getvalue().rstrip() + "\n")
        lines_before += code.count("\n")
    del sys.modules["surprise"]
    if os.environ.get("UPDATE_DOCS"):
        fresh = iter(printed)
        page = EXAMPLE.sub(lambda x: f"```python\n{x[1]}```\n\n```text\n{next(fresh)}```", page)
        PAGE.write_text(page, encoding="utf-8")
    for (_, shown), real in zip(EXAMPLE.findall(page), printed):
        assert without_times(shown) == without_times(real), "run this test with UPDATE_DOCS=1"
