"""Differential fuzzers. `python -m fuzz --help` lists them, and docs/reliability.md explains."""
