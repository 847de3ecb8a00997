"""The rows of the benchmark, by table."""

from bench.rows.awkward import AWKWARD
from bench.rows.families import FAMILIES
from bench.rows.fits import FITS
from bench.rows.models import INFERENCE, MODELS
from bench.rows.row import Row
from bench.rows.shapes import SHAPES
from bench.rows.variants import VARIANTS

__all__ = ["ALL", "SLOW", "TABLES", "Row"]

TABLES = {
    "fits": FITS,
    "families": FAMILIES,
    "models": MODELS,
    "inference": INFERENCE,
    "scans": VARIANTS,
    "awkward": AWKWARD,
    "shapes": SHAPES,
}
ALL = {name: row for table in TABLES.values() for name, row in table.items()}
#: Each takes half a minute or more, so they run last.
SLOW = ["confint-cumulative", "step-cumulative", "slopes-cumulative", "adjacent-25", "wide"]
