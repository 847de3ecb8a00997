import pytest

from tests.manual import EXAMPLE, PAGES, run


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_the_examples_run_and_print_what_is_shown(page):
    for example, printed in run(page):
        assert example["output"] is None or example["output"].split() == printed.split()
        assert example["picture"] is None or (page.parent / example["picture"]).exists()
