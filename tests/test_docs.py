import re
from pathlib import Path

import pytest

from tests.support import quiet

ROOT = Path(__file__).parent.parent
EXAMPLES = {
    page.name: "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


@pytest.mark.parametrize("page", [page for page, code in EXAMPLES.items() if code])
def test_the_examples_run(page):
    scope = {}
    with quiet():
        exec(compile(EXAMPLES[page], page, "exec"), scope)
    assert "jg" in scope
