"""Runs the manual's examples. `python -m tests.manual` rewrites the outputs and pictures that follow them."""

import contextlib
import io
import re
import tempfile
from pathlib import Path

import matplotlib as mpl
import pandas as pd

from tests.support import quiet

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLE = re.compile(
    r"```python\n(?P<code>.*?)```\n(?:\n```text\n(?P<output>.*?)```\n)?(?:\n!\[[^\]]*\]\((?P<picture>[^)]*)\)\n)?",
    re.DOTALL,
)


def run(page):
    """Yield each example with what it printed. They share a namespace and an empty working folder."""
    scope, display = {"__name__": "manual"}, ("display.width", 120, "display.max_columns", 20)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), quiet(), pd.option_context(*display):
        for example in EXAMPLE.finditer(page.read_text(encoding="utf-8")):
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(compile(example["code"], str(page), "exec"), scope)
            yield example, "".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines())


def refresh(page):
    from matplotlib import pyplot as plt

    text, edits = page.read_text(encoding="utf-8"), []
    for example, printed in run(page):
        if example["picture"]:
            plt.savefig(page.parent / example["picture"], dpi=90, metadata={"Software": None})
        plt.close("all")
        if example["output"] is not None:
            edits.append((*example.span("output"), printed))
    for start, stop, printed in reversed(edits):
        text = text[:start] + printed + text[stop:]
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    mpl.use("agg")
    for page in PAGES:
        refresh(page)
