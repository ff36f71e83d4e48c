"""Images per second of both kinds of training, beside stock modules and pycocoevalcap.

The model is the paper's single-view one, with five captions of COCO's lengths for each image, or
five samples and a greedy caption of 16 steps. Both sides run at `caption-train`'s precision.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import count

import click
import numpy as np
import torch
from torch import Tensor

from benchmarks import plain_training, standard
from benchmarks.data_wait import data_wait
from benchmarks.harness import Contender, Report, batched, benchmark, best_of, in_turn
from benchmarks.plain import Plain, stock_tensors
from benchmarks.standard import TOKENIZER
from caption.decoding.rules import DecodingConfig, Hypothesis
from caption.models.batches import TRAINING_MULTIPLE, CaptionBatch
from caption.models.interface import Captioner
from caption.speed.training import speed_up_training
from caption.training.corpus import EncodedCorpus
from caption.training.distributed import ProcessGroup
from caption.training.gradients import Gradients
from caption.training.loading import Batch
from caption.training.microbatches import Microbatch
from caption.training.objectives import (
    CrossEntropy,
    Objective,
    SelfCritical,
    SelfCriticalConfig,
)
from caption.training.optimization import Optimization
from caption.training.reward import Reward
from caption.training.schedule import TrainingConfig
from multiview_core.speed.hardware import Hardware, autocast

CPU = torch.device("cpu")
CAPTIONS, RATE, CORPUS_IMAGES = 5, 1e-5, 5000
QUICK, FULL = ((10, 20), (10, 20), 3, 200), ((10, 20, 40), (5, 10, 20), 5, 1000)
"""Our batch sizes; the plain path's, which hold five copies of each encoded image; the rounds;
and the megabytes of the store."""
MAX_LENGTH = DecodingConfig().max_length
COCO_LENGTHS = {
    7: 210,
    8: 4039,
    9: 5559,
    10: 5347,
    11: 3805,
    12: 2494,
    13: 1457,
    14: 833,
    15: 464,
    16: 277,
    17: 529,
}
"""How many captions of COCO's val2017 have this many words. The last counts all that are cut."""
ZIPF = 1 / np.arange(1, standard.WORDS + 1)
ZIPF /= ZIPF.sum()


def corpus(images: int, seed: int = 0) -> EncodedCorpus:
    generator, weights = np.random.default_rng(seed), np.array(list(COCO_LENGTHS.values()))
    lengths = generator.choice(list(COCO_LENGTHS), images * CAPTIONS, p=weights / weights.sum())
    words = TOKENIZER.first + generator.choice(standard.WORDS, lengths.sum(), p=ZIPF)
    ends = np.concatenate([[0], lengths.cumsum()]), np.arange(images + 1) * CAPTIONS
    texts = [TOKENIZER.decode(caption) for caption in np.split(words, ends[0][1:-1])]
    return EncodedCorpus(list(map(str, range(images))), texts, TOKENIZER, words, *ends)


def encoded_references(corpus: EncodedCorpus, images: int) -> list[list[list[int]]]:
    """The first images' captions, whole and with their ends."""
    return [corpus.targets(image, max(COCO_LENGTHS)) for image in range(images)]


def tokens(caption: Hypothesis) -> list[int]:
    return caption.targets(TOKENIZER)


@torch.no_grad()
def network(dropout: bool = True) -> Captioner:
    """It knows how frequent words are, so that samples earn rewards, and never ends early."""
    config = standard.CONFIG
    torch.manual_seed(0)
    config = config if dropout else replace(config, dropout=0, attention_dropout=0)
    built = config.build([standard.FEATURES], TOKENIZER)
    built.output.bias[TOKENIZER.first :] = torch.from_numpy(np.log(ZIPF))
    built.output.bias[: TOKENIZER.first] = -20
    speed_up_training(built)
    return built


class Work:
    """The same images and captions, in the form that each side takes them."""

    def __init__(self, images: int) -> None:
        self.corpus, self.records = corpus(CORPUS_IMAGES), standard.records(images)
        self.features = torch.from_numpy(
            np.stack([record.regions.features for record in self.records])
        )
        decoding = DecodingConfig(max_length=standard.STEPS - 1)
        self.self_critical = SelfCritical(SelfCriticalConfig(), self.corpus, decoding)

    def batch(self, size: int) -> Batch:
        views = standard.SPEC.inputs.batch(
            [{standard.VIEW.name: record} for record in self.records[:size]]
        )
        return Batch(
            Microbatch(np.arange(size), slice(0, size)),
            views,
            CaptionBatch.of(self.targets(size), TOKENIZER.boundary, TRAINING_MULTIPLE),
        )

    def targets(self, size: int) -> list[list[list[int]]]:
        return [self.corpus.targets(image, MAX_LENGTH) for image in range(size)]

    def references(self, size: int) -> list[list[list[int]]]:
        return encoded_references(self.corpus, size)


def check_gradients(work: Work, dtype: torch.dtype, size: int = 2) -> dict[str, float]:
    """Ours against the plain path's in fp32, without dropout, and for the same samples."""
    ours, batch, features = network(dropout=False), work.batch(size), work.features[:size]
    plain, checks = Plain(ours).eval(), {}

    def plain_policy(precision: torch.dtype) -> Tensor:
        with autocast(CPU, precision):
            encoded = ours.encode(batch.views)
            with torch.no_grad():
                found = work.self_critical.write(ours, encoded, batch.microbatch, 0, CPU)
        written = [list(map(tokens, image)) for image in found]
        memory = plain_training.encode(plain, features, CAPTIONS)
        rewards = work.self_critical.reward(batch.microbatch.images, found)
        return plain_training.policy_loss(plain, memory, written, rewards)

    def plain_entropy(_: torch.dtype) -> Tensor:
        return plain_training.cross_entropy(plain, features, work.targets(size))

    kinds = {"xe": (CrossEntropy(0), plain_entropy), "scst": (work.self_critical, plain_policy)}
    for name, (objective, plain_loss) in kinds.items():
        ours.zero_grad()
        plain.zero_grad()
        with autocast(CPU, dtype):
            loss = objective(ours, batch, 0).per_token["loss"]
        loss.backward()
        plain_loss(dtype).backward()
        found = stock_tensors({key: weight.grad for key, weight in ours.named_parameters()})
        pairs = [(found[key], weight.grad) for key, weight in plain.named_parameters()]
        squares = torch.tensor([[(a - b).square().sum(), b.square().sum()] for a, b in pairs]).sum(
            0
        )
        checks[f"{name}_gradient_error"] = error = (squares[0] / squares[1]).sqrt().item()
        if not error <= (2e-3 if dtype == torch.float32 else 0.1):
            raise click.ClickException(f"Our {name} gradient is {error:.2%} off the plain path's.")
    return checks


def check_reward(images: int = 50) -> dict[str, float]:
    """pycocoevalcap weighs words by the images that it is given, so here ours has only those."""
    own, samples = corpus(images), [image[:1] for image in other_captions(images)]
    references = encoded_references(own, images)
    expected = plain_training.reward([list(map(tokens, image)) for image in samples], references)
    error = float(np.abs(Reward(own)(np.arange(images), samples) - expected).max() / expected.max())
    if not error <= 1e-9:
        raise click.ClickException(f"Our reward is {error:.2g} off pycocoevalcap's.")
    return {"reward_error": error}


def other_captions(images: int) -> list[list[Hypothesis]]:
    """Stand-ins for a trained model's samples."""
    others = encoded_references(corpus(images, seed=1), images)
    return [[Hypothesis(caption[:-1], 0, True) for caption in image] for image in others]


def our_steps(work: Work, objective: Objective, dtype: torch.dtype) -> Callable[[int], int]:
    """What the trainer does for each batch."""
    ours, steps = network(), count(1)
    optimization = Optimization(ours, TrainingConfig(), 1, dtype)
    gradients = Gradients(ours, objective, optimization.scaler, dtype, ProcessGroup())

    def step(size: int) -> int:
        number = next(steps)
        gradients([work.batch(size)], (0, number))
        optimization.step(RATE, number)
        return size

    return step


def plain_steps(work: Work, self_critical: bool, dtype: torch.dtype) -> Callable[[int], int]:
    plain = Plain(network()).train(not self_critical)  # as in ours, sampling has no dropout
    optimizer = torch.optim.Adam(plain.parameters(), RATE, (0.9, 0.98), fused=True)

    def step(size: int) -> int:
        features = work.features[:size]
        with autocast(CPU, dtype):
            if self_critical:
                loss = plain_training.self_critical(
                    plain, features, work.references(size), CAPTIONS
                )
            else:
                loss = plain_training.cross_entropy(plain, features, work.targets(size))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return size

    return step


def rewarders(work: Work, sizes: tuple[int, ...], images: int) -> dict[str, Contender]:
    samples, references = other_captions(max(sizes)), work.references(max(sizes))
    written = [list(map(tokens, image)) for image in samples]

    def ours(size: int) -> int:
        calls = range(10 * images // size)
        return sum(len(work.self_critical.reward(np.arange(size), samples[:size])) for _ in calls)

    def theirs(size: int) -> int:
        calls = range(images // size)
        return sum(len(plain_training.reward(written[:size], references[:size])) for _ in calls)

    return {
        name: best_of(*batched(run, sizes, "fp64"))
        for name, run in {"ours_reward": ours, "pycocoevalcap_reward": theirs}.items()
    }


def measure(quick: bool) -> Report:
    our_sizes, plain_sizes, rounds, megabytes = QUICK if quick else FULL
    dtype, work = Hardware.choose("cpu", None).dtype, Work(max(our_sizes))
    if dtype not in (torch.float32, torch.bfloat16):
        raise click.ClickException(f"This measures training in fp32 or bf16, not in {dtype}.")
    precision = "bf16" if dtype == torch.bfloat16 else "fp32"
    checks = check_gradients(work, dtype) | check_reward()

    def best(step: Callable[[int], int], sizes: tuple[int, ...], gflop: float) -> Contender:
        return best_of(*batched(step, sizes, precision, gflop))

    # The work that is needed, for both sides. A backward pass is twice a forward one.
    words = (
        sum(len(caption) for image in work.targets(CORPUS_IMAGES) for caption in image)
        / CORPUS_IMAGES
    )
    writing = standard.gflop((CAPTIONS + 1) * standard.STEPS) - standard.gflop(0)
    kinds = {
        "xe": (CrossEntropy(0), 3 * standard.gflop(words)),
        "scst": (work.self_critical, 3 * standard.gflop(CAPTIONS * (standard.STEPS - 1)) + writing),
    }
    rates = {}
    for name, (objective, gflop) in kinds.items():  # one pair at a time, to bound the memory
        pair = {
            f"ours_{name}": best(our_steps(work, objective, dtype), our_sizes, gflop),
            f"plain_{name}": best(plain_steps(work, name == "scst", dtype), plain_sizes, gflop),
        }
        rates |= in_turn(pair, rounds, warm=True)
        del pair
    rates |= in_turn(rewarders(work, (10, 50), 100), rounds, warm=True)
    checks["data_wait"] = data_wait(megabytes)

    def ratio(kind: str, peer: str) -> float:
        return rates[f"ours_{kind}"].per_second / rates[f"{peer}_{kind}"].per_second

    ratios = {
        "xe_vs_plain": ratio("xe", "plain"),
        "scst_vs_plain": ratio("scst", "plain"),
        "reward_vs_pycocoevalcap": ratio("reward", "pycocoevalcap"),
    }
    return Report(rates, ratios, checks)


main = benchmark(measure)

if __name__ == "__main__":
    main()
