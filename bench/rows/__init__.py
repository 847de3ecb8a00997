"""The rows of the benchmark, by table."""

from bench.rows.fits import FITS
from bench.rows.models import INFERENCE, MODELS
from bench.rows.row import Row
from bench.rows.shapes import SHAPES

__all__ = ["ALL", "SLOW", "TABLES", "Row"]

TABLES = {"fits": FITS, "models": MODELS, "inference": INFERENCE, "shapes": SHAPES}
ALL = {name: row for table in TABLES.values() for name, row in table.items()}
#: Each takes half a minute or more, so they run last.
SLOW = ["confint-cumulative", "step-cumulative", "slopes-cumulative", "adjacent-25", "wide"]
