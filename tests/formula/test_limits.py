"""The memory that a design matrix may take."""

import pytest

from jaxglm.formula import limits


@pytest.mark.parametrize(
    ("version_2", "version_1", "fits"),
    [(2**30, None, False), (None, 2**30, False), ("max", None, True), (None, 2**63 - 4096, True), (None, None, True)],
)
def test_the_limit_of_a_container_counts(tmp_path, monkeypatch, version_2, version_1, fits):
    paths = tmp_path / "memory.max", tmp_path / "memory.limit_in_bytes"
    for path, limit in zip(paths, (version_2, version_1), strict=True):
        if limit:
            path.write_text(f"{limit}\n")
    monkeypatch.setattr(limits, "_CGROUP_LIMITS", paths)
    assert limits.fits_in_memory(2**29) is fits
