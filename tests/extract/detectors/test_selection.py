import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import nms

from extract.detectors.selection import or_whole_image, select_regions
from extract.views.base import BoxRule

ALL = BoxRule(1000, 1000).keep


@given(st.integers(0, 1000), st.integers(1, 70), st.integers(1, 12), st.booleans())
def test_equals_one_nms_call_for_each_class(seed, count, classes, caffe):
    generator = torch.Generator().manual_seed(seed)
    boxes = (torch.rand(count, 2, 2, generator=generator) * 20).cumsum(1).flatten(1)
    probabilities = torch.rand(count, classes, generator=generator)
    expected = torch.zeros_like(probabilities)
    for label, scores in enumerate(probabilities.T):
        kept = nms(boxes + torch.tensor([0, 0, caffe, caffe]), scores, 0.3)
        expected[kept, label] = scores[kept]

    indices, scores, labels = select_regions(boxes, probabilities, ALL, caffe=caffe)
    assert sorted(indices.tolist()) == list(range(count))
    assert scores.tolist() == sorted(scores.tolist(), reverse=True)
    assert scores.equal(expected.amax(dim=1)[indices])
    assert scores.equal(expected[indices, labels])


def test_a_region_beaten_in_one_class_lives_on_in_another():
    boxes = torch.tensor([[0, 0, 10, 10], [1, 0, 11, 10], [0, 1, 10, 11], [50, 50, 60, 60]])
    probabilities = torch.tensor([[0.9, 0.1], [0.6, 0.3], [0.1, 0.2], [0.05, 0.1]])
    indices, scores, labels = select_regions(boxes, probabilities, ALL)
    assert (indices.tolist(), labels.tolist()) == ([0, 1, 3, 2], [0, 1, 1, 1])
    assert scores.tolist() == pytest.approx([0.9, 0.3, 0.1, 0])
    assert select_regions(boxes, probabilities, BoxRule(1, 4).keep).indices.tolist() == [0, 1]


def test_a_repeated_box_is_returned_once():
    boxes, probabilities = torch.tensor([[0, 0, 9, 9]] * 2), torch.tensor([[0.5, 0.1], [0.2, 0.7]])
    assert select_regions(boxes, probabilities, ALL).indices.tolist() == [1]


def test_no_proposal_becomes_the_whole_image():
    assert or_whole_image(torch.zeros(0, 4), 20, 30).tolist() == [[0, 0, 30, 20]]
    assert or_whole_image(torch.ones(1, 4), 20, 30).tolist() == [[1, 1, 1, 1]]
