"""The `README.md` of a run, which the Hugging Face hub shows as the model's card."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from caption.models.inputs import ModelInputs
from caption.saving.saved_model import architecture_name, public_names
from caption.training.markdown import escape_markdown
from caption.training.planning import Plan
from caption.training.run_folder import can_choose_by
from extract.store.record import content_hash
from multiview_core.files.atomic import write_bytes

log = logging.getLogger(__name__)

CARD_NAME = "README.md"
_SEAL = b"<!-- caption-train replaces this card unless it was edited: "

_CARD = """\
---
library_name: multiview-caption
pipeline_tag: image-to-text
tags: [image-captioning]
---

# An image captioner

This model was trained with multiview-caption. With that package installed, this command captions a
folder of photos. `--model` takes this repository's name, or the folder of a copy.

```sh
caption-images photos/ --model hf:USER/REPO
```

| | |
|---|---|
| Architecture | {architecture}, with {parameters:.1f} million parameters |
| Views | {views}, whose weights are separate and have their own licences |
| Vocabulary | {vocabulary:,} {tokenizer}{names} |
| Started from | {start} |
| Trained on | {data} |
| Preset | {preset} |
| Validation CIDEr | {score} |
| Validation examples | {validation:,} |

An epoch that was chosen for its score is likely to score lower on new photos.

## Limits

The model knows the subjects, the wording and the biases of its training captions. It writes fluent
captions even when they are wrong, so have a person check any that matter.

## Terms

The terms of the training data, and of any model that this one started from, may limit its use.
"""


def write_card(folder: Path, plan: Plan, best: Mapping[str, Any], start: str | None) -> None:
    """Write the card, unless the folder has a README that a person wrote or edited."""
    path, spec = folder / CARD_NAME, plan.spec
    if path.exists() and _sealed((old := path.read_bytes()).partition(_SEAL)[0]) != old:
        log.info("Keeping your own %s. Check that it describes this model.", path)
        return
    score = f"Too few examples to tell. The model is that at epoch {best['epoch']}, the last"
    if can_choose_by(best):
        score = f"{best['CIDEr']:.1f}, at epoch {best['epoch']}"
    card = _CARD.format(
        architecture=architecture_name(spec.architecture),
        parameters=sum(parameter.numel() for parameter in plan.network.parameters()) / 1e6,
        views=_describe_views(spec.inputs.renamed(public_names(spec.inputs))),
        vocabulary=len(spec.tokenizer.vocabulary),
        tokenizer=spec.tokenizer.kind,
        names=f", and {len(spec.names.texts):,} names to point at" if spec.names.texts else "",
        start=escape_markdown(start or "Random weights"),
        data=plan.describe_data(),
        preset=plan.preset,
        validation=len(plan.validation.corpus),
        score=score,
    )
    write_bytes(path, _sealed(f"{card}\n".encode(errors="replace")))


def _describe_views(inputs: ModelInputs) -> str:
    """List the views, with any other that finds their regions."""
    views, source = ", ".join(map(escape_markdown, inputs.names)), inputs.box_source
    if source and source.name not in inputs.names:
        return f"{views} on the regions of {escape_markdown(source.name)}"
    return views


def _sealed(card: bytes) -> bytes:
    return card + _SEAL + f"{content_hash(card)} -->\n".encode()
