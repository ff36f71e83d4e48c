"""What the speed benchmarks share: their flags, timing in turns, the matrix rate, the report."""

import json
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import click
import torch
import torch.nn.functional as F

from multiview_core.jobs.cores import usable_cores
from multiview_core.speed import onednn
from pipelines.commands.base import Command


@dataclass(frozen=True)
class Contender:
    run: Callable[[], int]
    """Does some work, and gives the number of items that it was."""
    precision: str = "fp32"
    gflop: float | None = None
    """The multiplications and additions that one item needs."""
    settings: str = ""
    """Such as its batch size."""


@dataclass(frozen=True)
class Rate:
    per_second: float
    """The median of the turns."""
    spread: tuple[float, float]
    """The slowest turn and the fastest."""
    precision: str
    settings: str
    matrix_share: float | None
    peak_megabytes: float
    """The process's resident memory at its highest while this contender ran."""


@dataclass(frozen=True)
class Report:
    rates: Mapping[str, Rate]
    ratios: Mapping[str, float]
    checks: Mapping[str, float] = field(default_factory=dict)
    """How close our outputs are to the plain path's, and any figure that is no rate. A benchmark
    stops if an output is too far."""


_matrix_rates: dict[str, float] = {}
"""The best of all rounds, since one measurement is brief and may meet a busy moment."""


def matrix_rate(precision: str) -> float:
    """GFLOPS of this CPU's fastest back end, on matrices that fit its cache."""
    rows, width = 1024, 1024
    x, weight = torch.randn(rows, width), torch.randn(width, width)
    products: list[Callable[[], object]]
    if precision == "int8":
        a, b = (x * 20).to(torch.int8), (weight * 20).to(torch.int8)
        products = [lambda: torch._int_mm(a, b.T)]
        if onednn.supports(torch.int8):
            levels, packed, scales = (
                a.view(torch.uint8),
                onednn.pack_linear(b, rows),
                torch.ones(width),
            )
            products.append(lambda: onednn.int8_linear(levels, packed, scales, None, torch.float32))
    else:
        dtype = {"fp32": torch.float32, "bf16": torch.bfloat16}[precision]
        x, weight = x.to(dtype), weight.to(dtype)
        products = [lambda: F.linear(x, weight)]
        if onednn.supports(dtype):
            packed = onednn.pack_linear(weight, rows)
            products += [lambda: onednn.linear(x, packed), lambda: onednn.linear(x, weight)]
    fastest = min(_seconds(product) for product in products for _ in range(20))
    return 2 * rows * width**2 / fastest / 1e9


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def rate_of(contender: Contender) -> float:
    started = time.perf_counter()
    return contender.run() / (time.perf_counter() - started)


def batched(
    run: Callable[[int], int],
    sizes: Iterable[int],
    precision: str,
    gflop: float | None = None,
    note: str = "",
) -> list[Contender]:
    """A contender for each batch size that `run` may be given."""
    return [Contender(partial(run, n), precision, gflop, f"batch {n}{note}") for n in sizes]


def best_of(*variants: Contender) -> Contender:
    """The fastest of one program's settings, each timed after a warm-up of its own."""
    for variant in variants:
        variant.run()
    return max(variants, key=rate_of)


def in_turn(
    contenders: Mapping[str, Contender], rounds: int, warm: bool = False
) -> dict[str, Rate]:
    """The median rate of each over `rounds` turns, after a warm-up turn unless they are `warm`."""
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    peaks = dict.fromkeys(contenders, 0.0)
    for _ in range(rounds + (not warm)):
        for name, contender in contenders.items():
            _reset_peak()
            rates[name].append(rate_of(contender))
            peaks[name] = max(peaks[name], peak_megabytes())
        for precision in {timed.precision for timed in contenders.values() if timed.gflop}:
            _matrix_rates[precision] = max(matrix_rate(precision), _matrix_rates.get(precision, 0))
    found = {}
    for name, contender in contenders.items():
        rate = statistics.median(turns := rates[name][-rounds:])
        share = contender.gflop and contender.gflop * rate / _matrix_rates[contender.precision]
        spread = min(turns), max(turns)
        found[name] = Rate(
            rate, spread, contender.precision, contender.settings, share, peaks[name]
        )
    return found


def _reset_peak() -> None:
    if sys.platform == "linux":
        Path("/proc/self/clear_refs").write_text("5")


def peak_megabytes(process: int | str = "self") -> float:
    """Return a process's peak resident memory, or 0 if it has ended or this is not Linux."""
    status = Path(f"/proc/{process}/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text() if status.exists() else "")
    return int(found[1]) / 1e3 if found else 0


def machine() -> dict[str, object]:
    info = Path("/proc/cpuinfo")
    named = info.read_text().partition("model name")[2] if info.exists() else ""
    return {
        "cpu": named.partition("\n")[0].strip("\t: ") or platform.processor(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "matrix_gflops": dict(_matrix_rates),
    }


def benchmark(measure: Callable[[bool], Report], most_threads: int | None = None) -> click.Command:
    """The command of a function that takes `quick`."""

    @click.command(cls=Command, help=sys.modules[measure.__module__].__doc__)
    @click.option("--quick", is_flag=True, help="Less work and fewer turns: under five minutes.")
    @click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
    def main(quick: bool, as_json: bool) -> None:
        torch.manual_seed(0)
        torch.set_num_threads(
            threads := most_threads or min(torch.get_num_threads(), usable_cores())
        )
        report = measure(quick)
        if torch.get_num_threads() != threads:
            raise click.ClickException("A contender changed the number of threads.")
        if as_json:
            click.echo(json.dumps({"machine": machine(), **asdict(report)}, indent=1))
            return
        click.echo(f"{machine()}\n")
        click.echo(f"{'per second':>42}{'spread':>20}{'of matrix rate':>16}{'peak MB':>9}")
        for name, rate in report.rates.items():
            share = "" if rate.matrix_share is None else f"{rate.matrix_share:.0%}"
            spread = "{:.4g} to {:.4g}".format(*rate.spread)
            figures = f"{rate.per_second:12.3f}{spread:>20}{share:>16}{rate.peak_megabytes:9.0f}"
            click.echo(f"{name:30}{figures}  {rate.precision} {rate.settings}")
        click.echo()
        for name, value in {**report.checks, **report.ratios}.items():
            click.echo(f"{name:30}{value:12.4g}")

    return main
