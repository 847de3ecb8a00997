"""Functions of a `Fit`: tests, intervals, diagnostics and effects."""
