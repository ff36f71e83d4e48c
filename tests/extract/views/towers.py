"""Tiny CLIP and SigLIP models with seeded weights, saved as the hub keeps them."""

import json

import torch
import transformers


def save_towers(folder, family):
    shape = {"hidden_size": 16, "intermediate_size": 32}
    shape |= {"num_hidden_layers": 1, "num_attention_heads": 2}
    config = getattr(transformers, f"{family}Config")(
        text_config=shape | {"vocab_size": 10, "bos_token_id": 0, "eos_token_id": 2},
        vision_config=shape | {"image_size": 64, "patch_size": 32},
    )
    torch.manual_seed(0)
    model = getattr(transformers, f"{family}Model")(config).eval()
    model.save_pretrained(folder)
    processor = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return model
