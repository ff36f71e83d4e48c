"""The list of names, and the Transformer that points at them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from caption.models.batches import CaptionBatch, RegionBatch
from caption.models.names import CUES, POINTERS, Names, read_names
from caption.models.transformer import TransformerConfig
from caption.speed.inference import fast_copy
from caption.text.subwords import Subwords
from multiview_core.errors import InputError
from tests.caption.models.captioners import SMALL

WIDTH = 32
VECTORS = np.random.default_rng(0).normal(size=(50, WIDTH))
NAMES = Names().extended([f"name {number}" for number in range(50)], VECTORS)


def photos(*summaries):
    """A view whose images have these summaries, and then one, two, three... regions."""
    generator = np.random.default_rng(1)
    features = [
        np.vstack([summary, generator.normal(size=(count, WIDTH))]).astype(np.float16)
        for count, summary in enumerate(summaries, 1)
    ]
    return [RegionBatch.of(features, [np.zeros((len(x), 4), np.float32) for x in features])]


def test_a_photo_gets_the_names_with_the_highest_cosines():
    summaries = VECTORS[[3, 7]] + 0.6 * VECTORS[[9, 1]]
    cosines = summaries @ (VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)).T
    best = [[f"name {row}" for row in rows] for rows in (-cosines).argsort()[:, :2]]
    views, names = NAMES.add_view(photos(*summaries))
    assert [own[:2] for own in names] == NAMES.tags(photos(*summaries), 2) == best
    assert views[-1].features.shape == (2 * POINTERS, WIDTH + CUES)


def test_a_name_in_another_case_replaces_the_lists_own():
    names = NAMES.extended(["NAME 3", "Kea"], VECTORS[[3, 4]] * [[1], [-1]])
    assert len(names.texts) == 51
    assert names.tags(photos(VECTORS[3], -VECTORS[4]), 1) == [["NAME 3"], ["Kea"]]


def test_a_favoured_name_wins_a_near_tie_and_no_more():
    names = NAMES.extended(["close", "far"], VECTORS[3] + [[0.1], [0.5]] * VECTORS[4])
    favoured = replace(names, favoured=frozenset({"close", "far"}))
    assert names.tags(photos(VECTORS[3]), 3) == [["name 3", "close", "far"]]
    assert favoured.tags(photos(VECTORS[3]), 3) == [["close", "name 3", "far"]]


def test_a_file_of_names_is_tidied_or_refused_with_its_line(tmp_path):
    (path := tmp_path / "names.txt").write_bytes("\ufeff Kea \r\n\r\nblue  tit\r\n--".encode())
    assert read_names([path]) == ["Kea", "blue tit"]
    path.write_text("kea\n" + "tit, " * 30)
    with pytest.raises(InputError, match="Line 2"):
        read_names([path])


@pytest.mark.parametrize("text", ["name,count\nkea,3\n", "kea\t3\n\ntui\t1", "kea; tui; weka"])
def test_a_table_is_not_taken_for_names(tmp_path, text):
    (path := tmp_path / "names.csv").write_text(text)
    with pytest.raises(InputError, match="several names or columns"):
        read_names([path])
    path.write_text("kea\t\ntit, blue\n")
    assert read_names([path]) == ["kea", "tit, blue"]


@pytest.mark.parametrize("fast", [False, True])
def test_cached_decoding_with_pointers_equals_teacher_forcing(fast, caplog):
    torch.manual_seed(0)
    tokenizer = Subwords("abc", POINTERS)
    network = TransformerConfig("single", **SMALL).build([WIDTH], tokenizer).eval()
    for block in network.requires_grad_(False).decoder:
        block.added["names"].output.weight.normal_(0, 0.2)
    views, _ = NAMES.add_view(photos(*VECTORS[:3]))
    tokens = torch.randint(len(tokenizer) - 3, len(tokenizer) + POINTERS, (3, 2, 5))
    captions = CaptionBatch.of(tokens.tolist(), tokenizer.boundary)
    expected = network.score(network.encode(views), captions).logits.log_softmax(-1)
    if fast:
        network = fast_copy(network, [WIDTH, WIDTH + CUES], torch.float32)
    decoder = network.start(network.encode(views), 2, 5)
    found = [decoder.advance(words) for words in captions.inputs.view(3, 2, 5).unbind(2)]
    assert_close(torch.stack(found, dim=2).flatten(0, 2), expected, atol=1e-4, rtol=0)
    assert not caplog.records
