"""Benchmarks of jaxglm beside its peers. Run `python -m bench --help` from the root of a clone."""
