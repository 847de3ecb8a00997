"""Scans: each of many candidate columns, added in turn to a fitted model."""
