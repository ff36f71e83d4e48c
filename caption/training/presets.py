"""Named sets of settings. What a preset leaves out has the default of the class that owns it."""

from typing import Any

from caption.models.interface import Architecture

_SMALL: dict[str, Any] = {
    "tokenizer": "subwords",
    "encoder": "added",
    "width": 256,
    "heads": 4,
    "encoder_blocks": 1,
    "decoder_blocks": 2,
    "feedforward_ratio": 2,
    "attention_dropout": 0.0,
    "word_width": None,
    "word_dropout": 0.1,
    "normalize_features": True,
    "image_summary": True,
    "max_regions": 36,
    "max_length": 20,
    "epochs": 6,
    "batch_size": 16,
    "learning_rate": 1e-3,
    "schedule": "cosine",
    "weight_decay": 0.3,
    "average_epochs": 0.5,
    "length_penalty": 0.7,
    "max_gradient_norm": 1.0,
    "label_smoothing": 0.1,
    "region_dropout": 0.5,
    "self_critical_epochs": 2,
    "self_critical_rate": 3e-5,
    "sampler": "beam",
    "baseline": "mean",
}

_FINETUNE: dict[str, Any] = _SMALL | {
    "min_count": 1,
    "epochs": 10,
    "self_critical_epochs": 0,
    "batch_size": 8,
    "learning_rate": 3e-4,
}

_RIC: dict[str, Any] = {
    "word_dropout": 0.1,
    "image_summary": True,
    "max_length": 20,
    "epochs": 4,
    "batch_size": 16,
    "learning_rate": 3e-3,
    "schedule": "cosine",
    "weight_decay": 0.1,
    "average_epochs": 0.5,
    "length_penalty": 0.7,
    "max_gradient_norm": 1.0,
    "label_smoothing": 0.1,
    "self_critical_rate": 3e-5,
    "sampler": "beam",
    "baseline": "mean",
}

_FEW_IMAGES: dict[str, Any] = {
    "width": 64,
    "word_width": 64,
    "dropout": 0.0,
    "word_dropout": 0.0,
    "weight_decay": 0.1,
    "average_epochs": 0.0,
    "length_penalty": 0.0,
    "min_count": 1,
    "epochs": 40,
    "self_critical_epochs": 0,
    "batch_size": 8,
    "learning_rate": 4e-3,
    "label_smoothing": 0.0,
    "region_dropout": 0.0,
}

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "embedding": "glove",
        "glove_words_only": True,
        "tune_embedding": "self_critical",
        "self_critical_epochs": 10,
    },
    "small": _SMALL,
    "tiny": _SMALL | _FEW_IMAGES | {"encoder": "auto", "decoder_blocks": 1},
    "finetune": _FINETUNE,
    "correct": _FINETUNE | {"move_names": True, "learning_rate": 2e-5},
    "ric-stl": _RIC | {"architecture": "ric-stl"},
    "ric-daf": _RIC | {"architecture": "ric-daf"},
    "ric-vae": _RIC | {"architecture": "ric-vae"},
    "ric-tiny": _RIC
    | _FEW_IMAGES
    | {
        "architecture": "ric-daf",
        "feature_width": 32,
        "reader_width": 32,
        "attention_width": 16,
        "steering_width": 16,
    },
}

FITTED_LENGTH = ("tiny", "small", "finetune", "correct")
"""These presets raise their `max_length` to fit the captions, unless it is given. So do the
others, where they are only the default."""

TINY_BELOW, PAPER_FROM = 500, 20_000


def choose_preset(architecture: Architecture, images: int, on_gpu: bool) -> tuple[str, str]:
    """Return the preset for this many training images, and the reason in words."""
    tiny, small, large = architecture.presets
    name = tiny if images < TINY_BELOW else large if images >= PAPER_FROM and on_gpu else small
    return name, f"{images:,} training images on a {'GPU' if on_gpu else 'CPU'}"
