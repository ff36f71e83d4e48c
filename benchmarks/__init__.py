"""Measurements, each run as `python -m benchmarks.NAME`. docs/ holds their figures."""
