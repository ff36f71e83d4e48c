"""The peer: SmolVLM-256M-Instruct, a small vision-language model, without image splitting."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from multiview_core.speed.hardware import Hardware

NAME = "SmolVLM-256M-Instruct"
REPOSITORY = f"HuggingFaceTB/{NAME}"
PROMPTS = (
    "Provide a one-sentence caption for the provided image.",
    "Describe this image in one short sentence.",
    "Write a short caption for this photo, in about ten words.",
)
BEST_PROMPT = 2
"""The one that `benchmarks.coco` chooses."""


@cache
def _load(hardware: Hardware) -> tuple[Any, Any]:
    processor = transformers.AutoProcessor.from_pretrained(REPOSITORY, do_image_splitting=False)
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        REPOSITORY, dtype=hardware.dtype
    )
    return processor, model.to(hardware.device)


@torch.inference_mode()
def caption(photos: Sequence[Path], prompt: str, precision: str | None = None) -> list[str]:
    """Return the first sentence of each greedy answer, since CIDEr punishes long ones."""
    processor, model = _load(Hardware.choose(None, precision))
    turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}
    text = processor.apply_chat_template([turn], add_generation_prompt=True)
    images = [[Image.open(photo).convert("RGB")] for photo in photos]
    inputs = processor(text=[text] * len(photos), images=images, return_tensors="pt")
    stops = [processor.tokenizer.convert_tokens_to_ids(end) for end in (".", "<end_of_utterance>")]
    inputs = inputs.to(model.device, model.dtype)
    tokens = model.generate(**inputs, max_new_tokens=30, eos_token_id=stops)
    answers = processor.batch_decode(
        tokens[:, inputs.input_ids.shape[1] :], skip_special_tokens=True
    )
    return [answer.strip() for answer in answers]
