import pytest
import torch
from torch import nn
from torch.testing import assert_close

from caption.models.transformer import TransformerConfig
from tests.caption.models.captioners import SMALL, UNKNOWN, WORDS, Case, made_up_words


@pytest.mark.parametrize(("blocks", "millions"), [(2, 25.1), (4, 39.8), (6, 54.5), (8, 69.2)])
def test_sizes_match_table_1b(blocks, millions):
    config = TransformerConfig("single", encoder_blocks=blocks, decoder_blocks=blocks)
    with torch.device("meta"):
        network = config.build([2048], made_up_words(9487))
    assert sum(p.numel() for p in network.parameters()) / 1e6 == pytest.approx(millions, abs=0.1)


def stock_attention(ours):
    stock = nn.MultiheadAttention(16, 2, batch_first=True).eval()
    stock.in_proj_weight.data = torch.cat([ours.query.weight, ours.key_value.weight])
    stock.in_proj_bias.data = torch.cat([ours.query.bias, ours.key_value.bias])
    stock.out_proj.load_state_dict(ours.output.state_dict())
    return stock


def stock_block(kind, ours, attentions, norms):
    layer = kind(16, 2, 64, batch_first=True).eval()
    layer.linear1, layer.linear2 = ours.feedforward.expand, ours.feedforward.contract
    for name, attention in attentions.items():
        setattr(layer, name, stock_attention(attention))
    for number, norm in enumerate([*norms, ours.feedforward_norm], 1):
        getattr(layer, f"norm{number}").load_state_dict(norm.state_dict())
    return layer


def decode_with_stock_layers(network, x, caption):
    words = torch.tensor([[0, *caption[:-1]]])
    y = network.word_order(network.word_vectors(words, {}, slice(None)))
    for block in network.decoder:
        attentions = {"self_attn": block.self_attention, "multihead_attn": block.guided_attention}
        norms = [block.self_norm, block.guided_norm]
        layer = stock_block(nn.TransformerDecoderLayer, block, attentions, norms)
        y = layer(y, x, nn.Transformer.generate_square_subsequent_mask(len(caption)))
    return network.output(y[0]).log_softmax(-1)


@pytest.mark.parametrize("kind", ["single", "amv"])
def test_equals_torchs_post_norm_layers_on_joined_views(kind):
    case, caption = Case(kind, seed=3), [2, 5, 3, 0]
    network, image = case.network, case.image()
    joined = torch.cat([torch.from_numpy(features).float() for features, _ in image], dim=1)
    x = network.projections[0](joined)[None]
    for block in network.encoder:
        attentions = {"self_attn": block.attentions[0]}
        x = stock_block(nn.TransformerEncoderLayer, block, attentions, [block.attention_norm])(x)
    expected = decode_with_stock_layers(network, x, caption)
    assert_close(case.teacher_forced([image], [[caption]])[0], expected)


def test_umv_follows_equations_12_and_13():
    case, caption = Case("umv", seed=3), [2, 5, 3, 0]
    network, image = case.network, case.image()
    x, *others = (
        projection(network._features([view]))[None]
        for projection, view in zip(network.projections, case.views([image]), strict=True)
    )
    for block in network.encoder:
        pairs = zip(block.attentions, others, strict=True)
        x = block.attention_norm(x, sum(stock_attention(a)(x, f, f)[0] for a, f in pairs))
        x = block.feedforward_norm(x, block.feedforward(x))
    expected = decode_with_stock_layers(network, x, caption)
    assert_close(case.teacher_forced([image], [[caption]])[0], expected)


@pytest.mark.parametrize("word_width", [6, None])
def test_unknown_and_dropped_words_have_zero_vectors(word_width):
    torch.manual_seed(0)
    network = TransformerConfig(**SMALL | {"word_width": word_width}, word_dropout=0.3).build(
        [4], WORDS
    )
    assert (network.embedding.weight is network.output.weight) == (word_width is None)
    words = torch.arange(9).repeat(200)
    assert torch.equal(
        network.eval().word_vectors(words, {}, slice(None)).any(dim=1), words != UNKNOWN
    )
    read = network.train().word_vectors(words[words != UNKNOWN], {}, slice(None)).any(dim=1)
    assert read.float().mean() == pytest.approx(0.7, abs=0.04)
