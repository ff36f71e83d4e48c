"""What a model costs, as in the paper's Figure 4: parameters, FLOPs, and training time."""

import json
import tempfile
from itertools import islice
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.quality.experiment import Experiment, history
from caption.models.batches import CaptionBatch
from caption.models.inputs import read_records
from caption.saving.saved_model import ModelSpec
from pipelines import FeatureStore

IMAGES, COUNTED_IMAGES = 480, 64
CAPTION_WORDS = 12


def size(experiment: Experiment, run: Path) -> dict[str, float]:
    """Millions of parameters, and the mean GFLOPs of encoding an image and scoring one caption."""
    spec, store = ModelSpec.read(run), FeatureStore(experiment.features)
    network = spec.build().eval().requires_grad_(False)
    keys = list(islice(experiment.references("train"), COUNTED_IMAGES))
    views = spec.inputs.batch([read_records(store, key, spec.inputs.names) for key in keys])
    boundary = spec.tokenizer.boundary
    captions = CaptionBatch.of([[[boundary] * (CAPTION_WORDS + 1)]] * len(keys), boundary)
    with (  # the counter cannot see into fused attention, nor oneDNN's LSTM and fp32 products
        torch.autocast("cpu", torch.bfloat16),
        sdpa_kernel(SDPBackend.MATH),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        FlopCounterMode(display=False) as counter,
    ):
        network.score(network.encode(views), captions)
    return {
        "parameters": sum(p.numel() for p in network.parameters()) / 1e6,
        "GFLOPs": counter.get_total_flops() / len(keys) / 1e9,
    }


def milliseconds_per_image(experiment: Experiment, run: Path) -> float:
    """Of the real trainer, in the run's last phase: its second epoch over a few images."""
    self_critical = any(line["phase"] == "self_critical" for line in history(run))
    settings = {"epochs": 2 * (not self_critical), "self_critical_epochs": 2 * self_critical}
    with tempfile.TemporaryDirectory() as folder:
        captions, out = Path(folder, "captions.jsonl"), Path(folder, "run")
        rows = (
            {"image": key, "caption": text, "split": split}
            for split, count in (("train", IMAGES), ("val", 10))
            for key, texts in islice(experiment.references(split).items(), count)
            for text in texts
        )
        captions.write_text("".join(json.dumps(row) + "\n" for row in rows))
        preset = ModelSpec.read(run).architecture.presets[1]  # the one for this many images
        experiment.train(captions, out, preset, settings, run)
        return 1000 * history(out)[-1]["seconds"] / IMAGES
