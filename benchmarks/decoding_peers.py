"""transformers and CTranslate2, on a BART of the standard model's size.

Neither has our LSTM to run, nor has CTranslate2, which reads only tokens, features to project.
"""

from collections.abc import Callable
from pathlib import Path

import click
import torch
import transformers
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from torch import Tensor, nn

from benchmarks.standard import BEAM, CONFIG, FEATURES, REGIONS, STEPS, TOKENIZER

SPECIAL = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
TOKENS = [*SPECIAL.values(), *TOKENIZER.vocabulary][: len(TOKENIZER)]


def bart() -> nn.Module:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = transformers.BartConfig(
        vocab_size=len(TOKENS),
        d_model=CONFIG.width,
        encoder_layers=CONFIG.encoder_blocks,
        decoder_layers=CONFIG.decoder_blocks,
        encoder_attention_heads=CONFIG.heads,
        decoder_attention_heads=CONFIG.heads,
        encoder_ffn_dim=CONFIG.width * CONFIG.feedforward_ratio,
        decoder_ffn_dim=CONFIG.width * CONFIG.feedforward_ratio,
        activation_function="relu",
        max_position_embeddings=128,
        forced_eos_token_id=None,
    )
    config.normalize_before = False  # CTranslate2's converter asks
    return transformers.BartForConditionalGeneration(config).eval()


def with_transformers(model: nn.Module, features: Tensor) -> Callable[[int], int]:
    """A function that captions a batch of that many images."""
    projection = nn.Linear(FEATURES, CONFIG.width)

    @torch.inference_mode()
    def run(images: int) -> int:
        found = model.generate(
            inputs_embeds=projection(features[:images].float()),
            num_beams=BEAM,
            do_sample=False,
            min_new_tokens=STEPS,
            max_new_tokens=STEPS,
        )
        _require_standard({found.shape[1] - 1}, "transformers")
        return len(found)

    return run


def convert(model: nn.Module, folder: Path) -> Path:
    try:
        from ctranslate2.converters import TransformersConverter
    except ImportError:
        raise click.ClickException("This needs CTranslate2: pip install '.[bench]'") from None
    words = Tokenizer(WordLevel({token: n for n, token in enumerate(TOKENS)}, "<unk>"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, **SPECIAL).save_pretrained(folder)
    model.save_pretrained(folder)
    return Path(TransformersConverter(str(folder)).convert(str(folder / "converted")))


def with_ctranslate2(converted: Path, precision: str, workers: int) -> Callable[[int], int]:
    """The threads are shared among `workers`, which each take a batch."""
    import ctranslate2

    threads = torch.get_num_threads()
    translator = ctranslate2.Translator(
        str(converted),
        compute_type={"fp32": "float32", "int8": "int8"}[precision],
        inter_threads=workers,
        intra_threads=threads // workers,
    )
    torch.set_num_threads(threads)  # it has set this thread's count, which OpenMP shares

    def run(images: int) -> int:
        sources = torch.randint(len(SPECIAL), len(TOKENS), (images * workers, REGIONS)).tolist()
        found = translator.translate_batch(
            [[TOKENS[number] for number in source] for source in sources],
            max_batch_size=images,
            beam_size=BEAM,
            min_decoding_length=STEPS,
            max_decoding_length=STEPS,
        )
        _require_standard({len(result.hypotheses[0]) for result in found}, "CTranslate2")
        return len(found)

    run(1)
    return run


def _require_standard(steps: set[int], peer: str) -> None:
    if steps != {STEPS}:
        raise click.ClickException(f"{peer} took {sorted(steps)} steps, not {STEPS}.")
