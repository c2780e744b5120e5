"""Benchmarks on real servers and mounts. Run each from the repository's root: `python -m bench.NAME`."""
