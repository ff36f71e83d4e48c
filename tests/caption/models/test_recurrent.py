"""The Recurrent Image Captioner's equations, against torch's own operators and plain loops."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Bernoulli, Normal
from torch.distributions import kl_divergence as reference_kl
from torch.testing import assert_close

from caption.models.batches import Packing
from caption.models.interface import WINDOW
from caption.models.recurrent import steps
from caption.models.recurrent.gaussian_filter import Window, filter_matrix
from caption.models.recurrent.losses import discriminative_loss
from caption.models.recurrent.steps import Steps
from caption.models.recurrent.transformation import BICUBIC, PACE, sampling_matrix
from caption.models.recurrent.variational import kl_divergence
from tests.caption.models.captioners import GRID, Case, caption_batch, cell_boxes

ROWS, COLUMNS = SIZE = 4, 6
IDENTITY = torch.eye(2, 3)[None]
CAPTIONS = [[[2, 3, 0]], [[4, 4, 0], [5, 6, 7, 5, 0], [3]], [[8, 0]]]


@pytest.fixture
def image():
    """[channels, rows, columns]."""
    torch.manual_seed(0)
    return torch.randn(3, *SIZE)


def through(matrix, image):
    return (matrix[0] @ image.flatten(1).T).T.view(image.shape)


def window(x=0.0, y=0.0, variance=0.7, stride=1.0, intensity=1.0):
    return Window(
        torch.tensor([[x, y]]), *torch.tensor([variance, stride, intensity]).view(3, 1, 1)
    )


@pytest.mark.parametrize("phi", [BICUBIC, -0.1, -1.4])
def test_the_identity_returns_its_input_whatever_the_kernel(image, phi):
    assert_close(through(sampling_matrix(IDENTITY, torch.full((1, 2), phi), SIZE), image), image)


def test_a_translation_is_a_map_shifted_by_hand(image):
    theta = torch.tensor([[[1, 0, 2 * 2 / COLUMNS], [0, 1, -2 / ROWS]]])  # two right, one up
    expected = image[:, [0, 0, 1, 2]][:, :, [2, 3, 4, 5, 5, 5]]
    assert_close(
        through(sampling_matrix(theta, torch.tensor([[-0.3, -1.0]]), SIZE), image), expected
    )


def test_away_from_the_edges_the_first_kernel_is_torchs_bicubic_one(image):
    for theta in 0.3 * torch.rand(5, 1, 2, 3) - 0.15:
        points = F.affine_grid(theta, [1, 3, *SIZE], align_corners=False)
        expected = F.grid_sample(image[None], points, "bicubic", align_corners=False)[0]
        inside = points[0].abs().amax(dim=2) < 0.25
        found = through(sampling_matrix(theta, torch.full((1, 2), BICUBIC), SIZE), image)
        assert inside.sum() > 12
        assert_close(found[:, inside], expected[:, inside])


def test_no_transformation_changes_a_uniform_map(image):
    matrix = sampling_matrix(torch.randn(50, 2, 3), -1.5 * torch.rand(50, 2), SIZE)
    assert_close(matrix.sum(dim=2), torch.ones(50, ROWS * COLUMNS))


@pytest.mark.parametrize("form", ["product", "convolution"])
def test_filter_rows_sum_to_one_even_off_the_map(image, form):
    far = Window(3 * torch.randn(50, 2), *(2 * torch.randn(3, 50, 1)).exp())
    for axis, side in enumerate([COLUMNS, ROWS]):
        bank = far.bank(axis, side, form)
        assert bank.min() >= 0
        assert_close(bank.sum(dim=2), torch.ones(50, side))


def test_the_product_form_is_equations_4_to_6(image):
    def bank(centre, side):
        middle = (side + 1) / 2 * (centre + 1)
        means = [middle + (i - side / 2 - 0.5) * 0.6 for i in range(1, side + 1)]
        rows = [[math.exp(-((m - mean) ** 2) / 1.4) for m in range(1, side + 1)] for mean in means]
        return F.normalize(torch.tensor(rows), p=1)

    matrix = filter_matrix(window(0.3, -0.2, stride=0.6, intensity=1.5), SIZE, "product")
    assert_close(through(matrix, image), 1.5 * bank(-0.2, ROWS) @ image @ bank(0.3, COLUMNS).T)


def test_the_convolution_form_is_a_convolution_and_then_a_pooling(image):
    gaussian = (torch.arange(-5.0, 6) ** 2 / -1.4).exp()

    def convolved(maps):
        maps = F.conv2d(maps[:, None], gaussian.view(1, 1, 1, -1), padding=(0, 5))
        return F.conv2d(maps, gaussian.view(1, 1, -1, 1), padding=(5, 0))[:, 0]

    blurred = convolved(image) / convolved(torch.ones_like(image))
    twice_as_wide = F.pad(blurred, (COLUMNS // 2,) * 2 + (ROWS // 2,) * 2, "replicate")
    matrix = filter_matrix(window(stride=2.0), SIZE, "convolution")
    assert_close(through(matrix, image), F.avg_pool2d(twice_as_wide, 2))


def test_the_kl_term_is_torchs(image):
    posterior, prior = torch.randn(2, 7, 10)
    normals = (Normal(it[:, :5], it[:, 5:].exp()) for it in (posterior, prior))
    assert_close(kl_divergence(posterior, prior), reference_kl(*normals).sum(dim=1))


def test_the_discriminative_loss_is_equation_11(image):
    captions = caption_batch(CAPTIONS)
    logits = torch.randn(len(captions.targets), 9, requires_grad=True)
    flat, total = [caption for own in CAPTIONS for caption in own], 0
    for words, rows in zip(flat, logits.split(list(map(len, flat))), strict=True):
        r, others = rows.amax(dim=0), set(range(9)) - set(words)
        total += sum((1 - (r[j] - r[i])).relu() for j in set(words) for i in others) / len(others)
    found, expected = discriminative_loss(logits, captions), total / len(logits)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(loss, logits) for loss in (found, expected)))


def test_the_reader_is_torchs_bidirectional_lstm_on_each_prefix():
    reader, captions = Case("ric-stl").network.reader, caption_batch(CAPTIONS)
    stock = nn.LSTM(6, 5, bidirectional=True).requires_grad_(False)
    back = reader.back_input, reader.back_hidden
    ours = [
        *reader.ahead.lstm.all_weights[0],
        *(it.weight for it in back),
        *(it.bias for it in back),
    ]
    for theirs, own in zip(stock.parameters(), ours, strict=True):
        theirs.copy_(own)
    vectors = torch.randn(*captions.inputs.shape, 6)
    prefixes = (
        vectors[n, : t + 1] for n, t in zip(captions.caption_of, captions.position, strict=True)
    )
    expected = torch.stack([stock(prefix)[1][0].flatten() for prefix in prefixes])
    assert_close(reader(vectors, captions, Steps.of(captions)), expected)


@pytest.mark.parametrize("kind", ["ric-stl", "ric-daf", "ric-vae"])
def test_the_caption_alone_trains_theta_the_kernel_the_filter_and_both_directions(kind):
    case, captions = Case(kind), caption_batch(CAPTIONS)
    network = case.network.requires_grad_(True)
    logits = network.score(case.encode([case.image() for _ in CAPTIONS]), captions).logits
    F.cross_entropy(logits, captions.targets).backward()
    looking, reader = network.looking, network.reader
    heads = [looking.transformation.theta, looking.transformation.kernel]
    for head in heads + ([looking.filter.window] if looking.filter else []):
        assert head.bias.grad.all()  # each of θ's six numbers, both Φ, and the filter's five
    assert looking.transformation.gru.weight_ih.grad.any(dim=0).all()
    assert reader.ahead.lstm.weight_hh_l0.grad.all() and reader.back_hidden.weight.grad.all()


def test_a_glance_is_equation_8_on_the_map_that_it_never_forms():
    looking = Case("ric-daf").network.looking
    values, (query, hidden, steering, context) = (
        torch.randn(1, 6, 12),
        (torch.randn(1, width) for width in (7, 16, 6, 12)),
    )
    projected = looking.project(values)
    attended = looking(
        projected, Packing(1, 1, None, None), query, hidden, steering, context, False
    )
    theta, phi, _ = looking.transformation(
        torch.cat([projected.layout, hidden, context], 1), steering
    )
    relative, bank = (
        values[0] - values[0].mean(0),
        filter_matrix(looking.filter(hidden), GRID, "product"),
    )
    filtered, seen = (
        bank[0] @ (sampling_matrix(theta, phi, GRID)[0] @ it) for it in (values[0], relative)
    )
    sums = looking.moving_key(seen) + looking.key(relative) + query + looking.from_hidden(hidden)
    assert_close(attended.context[0], (sums.tanh() @ looking.energy).softmax(0) @ filtered)


def test_sampled_attention_has_the_gradient_of_equation_10_on_average(monkeypatch):
    """Every pair of cells that two steps could draw, weighted by its chance."""
    case, captions = Case("ric-stl"), caption_batch([[[2, 0]]])
    network, image = case.network.train().requires_grad_(True), case.image()
    for module in network.modules():
        module.p = 0.0
    exact = estimate = 0
    for cells in np.ndindex(6, 6):
        chances = []

        def draw(weights, count, cells=cells, chances=chances):
            chances.append(weights[0, cell := cells[len(chances)]])
            return torch.tensor([[cell]])

        monkeypatch.setattr(torch, "multinomial", draw)
        scored = network.score(case.encode([image]), captions)
        loss, chance = F.cross_entropy(scored.logits, captions.targets), math.prod(chances)
        exact += chance * loss
        estimate += chance.detach() * (loss + scored.losses["attention"])
    weights = [network.looking.energy, network.looking.transformation.theta.weight]
    expected = torch.autograd.grad(exact, weights, retain_graph=True)
    assert expected[0].abs().max() > 1e-3
    assert_close(torch.autograd.grad(estimate, weights), expected, atol=1e-6, rtol=1e-3)


def test_the_regularisers_are_those_of_equation_14_for_each_caption():
    case = Case("ric-vae")
    network, images = case.network, [case.image() for _ in CAPTIONS]
    variational, totals = network.variational, torch.zeros(2)
    for image, own in zip(images, CAPTIONS, strict=True):
        for caption in own:
            feature_map, _ = encoded = case.encode([image])
            decoder, codes = network.start(encoded, 1, 9), []
            for word in [0, *caption[:-1]]:
                prior = variational.prior(decoder.state[0][0]).tanh().chunk(2, -1)
                decoder.advance(torch.tensor([[word]]))
                mean, log_deviation = variational.posterior(decoder.state[3][0]).chunk(2, -1)
                normals = Normal(mean, log_deviation.exp()), Normal(prior[0], prior[1].exp())
                totals[0] += reference_kl(*normals).sum()
                codes.append(mean)
            summary = torch.cat([decoder.state[0][0], torch.stack(codes).mean(0)], dim=1)
            logits = variational.paint(F.gelu(variational.canvas(summary)).view(6, -1))
            pixels = Bernoulli(logits=logits, validate_args=False).log_prob(feature_map.inputs[0])
            totals[1] -= pixels[feature_map.present[0]].sum()
    losses = network.score(case.encode(images), captions := caption_batch(CAPTIONS)).losses
    expected = totals * network.config.beta / len(captions.targets)
    # The two sides add up the same terms in different orders, which rounds differently by CPU.
    found = torch.stack([losses["kl"], losses["reconstruction"]])
    assert_close(found, expected, rtol=1e-4, atol=0)


def test_the_window_is_where_the_context_comes_from():
    case, maps = Case("ric-daf"), {}
    looking = case.network.looking
    for head in (looking.transformation.theta, looking.filter.window):
        head.weight.zero_()
        head.bias.zero_()
    looking.transformation.theta.bias.copy_(
        torch.tensor([-0.75, 0, 2 / 3, 0, -0.5, -0.5]).atanh() / PACE
    )
    looking.filter.window.bias[3] = 2 * math.atanh(math.log(0.5) / 2) / PACE  # half the stride
    image = [
        (np.random.default_rng(0).random((6, n)).astype("f2"), cell_boxes(*GRID)) for n in (5, 7)
    ]
    case.network.score(case.encode([image]), caption_batch([[[2, 0]]]), maps)
    left, right, top, bottom = 5 / 6 - 1 / 16, 5 / 6 + 1 / 16, 1 / 8, 3 / 8
    expected = torch.tensor([left, top, right, top, right, bottom, left, bottom])
    assert_close(maps[WINDOW, 0], expected.expand(1, 1, 2, 8))
    assert maps["guided", 0][..., 2].min() > 0.8  # the cell at the top right


@pytest.mark.parametrize("kind", ["ric-daf", "ric-vae"])
def test_captions_that_only_round_a_step_up_change_nothing(kind, monkeypatch):
    case, captions, found = Case(kind), caption_batch(CAPTIONS), {}
    network, images = case.network.requires_grad_(True), [case.image() for _ in CAPTIONS]
    for sizes, expected in {8: [5, 4, 3, 1, 1], 2: [5, 5, 3, 3, 3]}.items():
        monkeypatch.setattr(steps, "SIZES", sizes)
        assert Steps.of(captions).sizes == expected
        scored = network.score(case.encode(images), captions)
        loss = sum(scored.losses.values(), F.cross_entropy(scored.logits, captions.targets))
        found[sizes] = scored.logits, torch.autograd.grad(loss, list(network.parameters()))
    assert_close(found[8], found[2])
