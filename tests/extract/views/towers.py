"""Tiny CLIP and SigLIP models with seeded weights, saved as the hub keeps them."""

import json

import tokenizers
import torch
import transformers

WORDS = ("<pad>", "<unknown>", "<end>", "a", "red", "green", "blue", "circle", "square", "on")


def save_towers(folder, family, **settings):
    shape = {"hidden_size": 16, "intermediate_size": 32}
    shape |= {"num_hidden_layers": 1, "num_attention_heads": 2}
    config = getattr(transformers, f"{family}Config")(
        text_config=shape | {"vocab_size": 10, "bos_token_id": 0, "eos_token_id": 2},
        vision_config=shape | {"image_size": 64, "patch_size": 32},
        **settings,
    )
    torch.manual_seed(0)
    model = getattr(transformers, f"{family}Model")(config).eval()
    model.save_pretrained(folder)
    processor = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    words = tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unknown>")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "$A <end>", special_tokens=[("<end>", 2)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"pad_token": "<pad>"}))
    return model
