"""Structured thresholds: a few coefficients, and the matrix that gives every threshold from them."""

import numpy as np


def threshold_matrix(structure: str, flexible_names: list[str]) -> tuple[np.ndarray, list[str]]:
    """(splits, coefficients), and the coefficients' names. Symmetric ones are those of R's `ordinal::clm`."""
    n_splits = len(flexible_names)
    splits = np.arange(n_splits)
    if structure == "equidistant":
        return np.column_stack([np.ones(n_splits), splits])[:, :n_splits], ["threshold", "spacing"][:n_splits]
    if structure == "symmetric":
        from_middle = splits - (n_splits - 1) / 2
        steps = range(1, (n_splits + 1) // 2)
        spacings = {f"spacing.{step}": np.sign(from_middle) * (np.floor(np.abs(from_middle)) == step) for step in steps}
        halves = {"central.1": from_middle < 0, "central.2": from_middle > 0}
        columns = ({"central": np.ones(n_splits)} if n_splits % 2 else halves) | spacings
        return np.column_stack(list(columns.values())).astype(float), list(columns)
    return np.eye(n_splits), flexible_names
