"""The rows of the benchmark, by table."""

from bench.rows.fits import FITS
from bench.rows.gpu import gpu_rows
from bench.rows.models import INFERENCE, MODELS
from bench.rows.row import Row
from bench.rows.shapes import SHAPES

__all__ = ["CPU", "TABLES", "Row", "gpu_rows"]

TABLES = {"fits": FITS, "models": MODELS, "inference": INFERENCE, "shapes": SHAPES}
CPU = {name: row for table in TABLES.values() for name, row in table.items()}
