"""Images per second of beam search, beside transformers and CTranslate2.

The work is the paper's single-view model: 6+6 blocks, 100 regions of 2,048, 9,487 words, beam 3
and exactly 16 steps.
"""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click
import numpy as np
import torch
from torch import Tensor

from benchmarks import decoding_peers as peers
from benchmarks import standard
from benchmarks.harness import Report, batched, benchmark, best_of, in_turn, rate_of
from benchmarks.plain import Plain
from benchmarks.precision import available
from benchmarks.standard import TOKENIZER
from caption.inference.writer import CaptionWriter, Features, SamplingOptions
from multiview_core.speed.hardware import CPU, DTYPES

PREDICTIONS = 1 + (standard.STEPS - 1) * standard.BEAM
QUICK, FULL = ((128,), (64, 32), 3), ((256, 128), (128, 64, 32, 16), 11)
"""Our batch sizes and the peers', of which the first warms up, and the rounds."""
CHECKED_IMAGES = 4
TOLERANCES = {"fp32": 1e-4, "bf16": 0.02, "int8": 0.02}
"""Of a caption's log-probability, per step. A wrong model is off by about 2."""
LARGEST_REGRET = 0.1
"""Lower precision may flip a near tie, but its captions may be only this much worse per step."""


@torch.inference_mode()
def check(
    writers: dict[str, CaptionWriter], images: Sequence[Features], features: Tensor
) -> dict[str, float]:
    """Our captions and scores, from a larger batch, against an uncached search on stock modules."""
    plain = Plain(writers["fp32"].models[0].network).eval()
    memory = plain.encode(features[:CHECKED_IMAGES])

    def scores(captions: list[list[int]]) -> Tensor:
        logits, targets = plain.teach(memory, [[*words, TOKENIZER.boundary] for words in captions])
        return logits.log_softmax(-1).gather(2, targets[..., None])[..., 0]

    expected, checks = [plain.search(image) for image in memory.split(1, dim=1)], {}
    for name, writer in writers.items():
        searched = writer.find(images, standard.DECODING, SamplingOptions())
        found = [image.hypotheses[0] for image in searched]
        if {len(best.tokens) for best in found} != {standard.STEPS - 1}:
            raise click.ClickException(f"Ours in {name} did not take {standard.STEPS} steps.")
        words, claimed, finished = zip(*found[:CHECKED_IMAGES], strict=True)
        judged = scores(list(words))
        totals = judged[:, :-1].sum(1) + judged[:, -1] * torch.tensor(finished)
        error = (totals - torch.tensor(claimed)).abs().max().item() / standard.STEPS
        regret = (scores(expected) - judged)[:, :-1].mean(1).max().item()
        same = list(words) == expected if name == "fp32" else regret <= LARGEST_REGRET
        if not (same and error <= TOLERANCES[name]):
            raise click.ClickException(
                f"Our captions in {name} differ from the plain path's. Per step, their scores are "
                f"off by {error:.2g}, and they are worse by {regret:.2g}."
            )
        checks |= {f"{name}_score_error": error, f"{name}_regret": regret}
    return checks


def measure(quick: bool) -> Report:
    our_sizes, sizes, rounds = QUICK if quick else FULL
    records, model = standard.records(max(*our_sizes, *sizes)), standard.model()
    images = [[{standard.VIEW.name: record}] for record in records]
    features = torch.from_numpy(np.stack([record.regions.features for record in records]))
    writers = {name: CaptionWriter([model], CPU, DTYPES[name]) for name in available()}
    checks = check(writers, images[: 4 * CHECKED_IMAGES], features)

    def ours(writer: CaptionWriter, size: int) -> int:
        return len(writer.write(images[:size], standard.DECODING, SamplingOptions()))

    contenders, gflop = {}, standard.gflop(PREDICTIONS)
    for name, writer in writers.items():
        contenders[f"ours_{name}"] = best_of(
            *batched(partial(ours, writer), our_sizes, name, gflop)
        )

    bart, gflop = peers.bart(), standard.gflop(PREDICTIONS, lstm=False)
    generate = peers.with_transformers(bart, features)
    contenders["transformers_fp32"] = best_of(*batched(generate, sizes, "fp32", gflop))

    gflop = standard.gflop(PREDICTIONS, projection=False, lstm=False)
    with tempfile.TemporaryDirectory() as folder:
        converted = peers.convert(bart, Path(folder))
        for name in ("fp32", "int8"):  # it has no bf16 on a CPU
            variants = []
            for workers in sorted({1, torch.get_num_threads()}):
                run = peers.with_ctranslate2(converted, name, workers)
                run(max(sizes))  # each translator has its own memory to fault in
                variants += batched(run, sizes, name, gflop, f", {workers} worker(s)")
            contenders[f"ctranslate2_{name}"] = max(variants, key=rate_of)
    rates = in_turn(contenders, rounds, warm=True)

    def speed(prefix: str) -> float:
        return max(rate.per_second for name, rate in rates.items() if name.startswith(prefix))

    ratios = {
        "fp32_vs_transformers": speed("ours_fp32") / speed("transformers_fp32"),
        "fp32_vs_ctranslate2": speed("ours_fp32") / speed("ctranslate2_fp32"),
        "best_vs_ctranslate2": speed("ours") / speed("ctranslate2"),
    }
    return Report(rates, ratios, checks)


main = benchmark(measure)

if __name__ == "__main__":
    main()
