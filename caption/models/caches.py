"""The state of a Transformer's decoder, in one form for a CPU and one for CUDA graphs.

Every word that any hypothesis of an image has read gets a slot in that image's cache, and a
hypothesis is a mask over the slots. So reordering copies no key and no value.

Shapes: B images, K hypotheses per image, H heads, S slots, E width of a head, V tokens.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from caption.models.attention import Encoded, KeyValues
from caption.models.graphs import Replay, uses_graphs
from caption.models.interface import Decoder

Remember = Callable[[int, KeyValues], KeyValues]
"""Stores a block's keys and values of the newest words, and gives all that those words see."""
Step = Callable[[Tensor, Tensor, Tensor, Encoded, Remember], tuple[Tensor, Tensor]]
"""One step of a model. It takes words [B, K], their position, a state [B, K, ...] and the encoded
images, and returns log-probabilities [B, K, V] and the next state."""


_BLOCK = 16
"""Slots come in multiples of this, to which a GPU's fused attention would otherwise pad a mask."""


def cached_decoder(step: Step, regions: Encoded, state: Tensor, blocks: int, steps: int) -> Decoder:
    kind = FixedDecoder if uses_graphs(state.device) else GrowingDecoder
    return kind(step, regions, state, blocks, steps)


class _CachedDecoder(Decoder):
    def __init__(
        self, step: Step, regions: Encoded, state: Tensor, blocks: int, steps: int
    ) -> None:
        self.step, self.state = step, state
        self.allocate: Callable[[Tensor, tuple[int, ...]], Tensor] = Tensor.new_empty
        self.regions = _changed(regions, Tensor.contiguous)
        self._owns_regions = False  # the caller may go on to score captions with them
        self.most_slots = state.shape[1] * steps
        keys = regions["guided", 0].keys
        images, heads, _, width = keys.shape
        self.cache = keys.new_empty(blocks, 2, images, heads, 0, width)
        self.history = keys.new_zeros(*state.shape[:2], 0, dtype=torch.bool)  # [B, K, S]
        self.position = state.new_zeros((), dtype=torch.long)

    def _grow(self, slots: int) -> None:
        *others, before, width = self.cache.shape
        slots += -slots % _BLOCK
        cache = self.allocate(self.cache, (*others, slots, width))
        cache[..., :before, :] = self.cache
        cache[..., before:, :] = 0  # a mask does not hide a NaN
        self.cache, self.history = cache, F.pad(self.history, (0, slots - before))

    def _advance(self, words: Tensor, slots: Tensor | slice) -> Tensor:
        """Take one step. It changes the state in place, and reads none of it on the host."""
        count = words.shape[1]
        history, state = self.history[:, :count], self.state[:, :count]
        own = torch.eye(count, dtype=torch.bool, device=words.device)
        history[:, :, slots] = own

        def remember(block: int, new: KeyValues) -> KeyValues:
            keys, values = self.cache[block]
            keys[:, :, slots], values[:, :, slots] = new.keys, new.values
            return KeyValues(keys, values, history[:, None])

        scores, state[:] = self.step(words, self.position, state, self.regions, remember)
        self.position.add_(1)
        return scores

    def reorder(self, parents: Tensor) -> None:
        images = torch.arange(len(parents), device=parents.device)[:, None]
        for tensor in (self.history, self.state):
            tensor[:, : parents.shape[1]] = tensor[images, parents]

    def keep(self, images: Tensor) -> None:
        places = (images != torch.arange(len(images), device=images.device)).nonzero()[:, 0]
        moved = images[places]

        def kept(tensor: Tensor) -> Tensor:
            tensor[places] = tensor[moved]
            return tensor[: len(images)]

        self.history, self.state = kept(self.history), kept(self.state)
        self.cache = kept(self.cache.movedim(2, 0)).movedim(0, 2)
        take = kept if self._owns_regions else lambda tensor: tensor.index_select(0, images)
        self.regions, self._owns_regions = _changed(self.regions, take), True


def _changed(regions: Encoded, change: Callable[[Tensor], Tensor]) -> Encoded:
    return {
        label: KeyValues(
            change(x.keys), change(x.values), x.mask if x.mask is None else change(x.mask)
        )
        for label, x in regions.items()
    }


class GrowingDecoder(_CachedDecoder):
    """The cache doubles when it is full. Attending to a slice of a larger one would copy that
    slice at every step."""

    filled = 0

    def advance(self, words: Tensor) -> Tensor:
        start, self.filled = self.filled, self.filled + words.shape[1]
        if self.filled > (slots := self.history.shape[2]):
            self._grow(max(self.filled, min(2 * slots, self.most_slots)))
        return self._advance(words, slice(start, self.filled))


class FixedDecoder(_CachedDecoder):
    """Every step runs the same kernels on the same memory, so that it can be replayed."""

    fixed = True

    def __init__(
        self, step: Step, regions: Encoded, state: Tensor, blocks: int, steps: int
    ) -> None:
        super().__init__(step, regions, state, blocks, steps)
        self._grow(self.most_slots)
        self.words = state.new_zeros(state.shape[:2], dtype=torch.long)
        self.replay = Replay(state.device)

    def advance(self, words: Tensor) -> Tensor:
        self.words[:, : words.shape[1]] = words
        return self.replay(self._advance_all)[:, : words.shape[1]]

    def _advance_all(self) -> Tensor:
        count = self.words.shape[1]
        slots = self.position * count + torch.arange(count, device=self.words.device)
        return self._advance(self.words, slots)

    def keep(self, images: Tensor) -> None:
        super().keep(images)
        self.words, self.replay = self.words[images], Replay(images.device)
