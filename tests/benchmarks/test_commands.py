"""Benchmarks are too slow to run here, but each must still start."""

import importlib
import pkgutil

import pytest
from click.testing import CliRunner

import benchmarks


@pytest.mark.parametrize(
    "name", [found.name for found in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")]
)
def test_it_imports_and_its_command_has_help(name):
    if command := getattr(importlib.import_module(name), "main", None):
        assert CliRunner().invoke(command, "--help").stdout.startswith("Usage:")
