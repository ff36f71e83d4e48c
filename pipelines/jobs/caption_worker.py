"""From images to caption lines: the part of a captioning job that may run on other machines."""

import re
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from caption.decoding.rules import DecodingConfig
from caption.inference.writer import Caption, CaptionWriter, Features, SamplingOptions
from caption.saving.saved_model import SavedModel
from extract.store.record import content_hash
from multiview_core.jobs.skipped import Skipped
from multiview_core.speed.hardware import Hardware
from pipelines.models.loaded import BATCH_SIZE
from pipelines.models.matching import MatchScorer
from pipelines.models.sources import Item, PhotoSource, StoreSource
from pipelines.outputs.journal import SOURCE
from pipelines.outputs.layouts import Line

LONGEST_WAIT_SECONDS = 3.0
"""Slow views make for smaller batches, so that finished work never waits long to be written."""
FIRST_WAIT_SECONDS = 0.5

Outcome = list[Line] | Skipped


@dataclass(frozen=True, eq=False)
class CaptionWork:
    models: Sequence[SavedModel]
    config: DecodingConfig
    sampling: SamplingOptions
    stores: Sequence[Path]
    """If there are any, the work's items are keys. Otherwise they are photos, with any boxes."""
    weights: Mapping[str, Path]
    boxes: Path | None
    template: str | None = None
    """Each caption takes the place of `{caption}` in it, and its tags that of `{tags}`."""
    tags: int | None = None
    matching: SavedModel | None = None
    """With `--match`, the model whose features hold the summary that the score needs."""

    @property
    def readers(self) -> list[SavedModel]:
        """The models whose features are read for each image."""
        return [*self.models, *filter(None, [self.matching])]

    def settings(self) -> dict[str, Any]:
        """Return all that decides the captions, which must be the same when a job resumes."""
        models = [model.fingerprint() for model in self.models]
        boxes = self.boxes and content_hash(self.boxes.read_bytes())
        own: dict[str, Any] = {"model": models, "boxes": boxes, "template": self.template}
        own |= {"tags": self.tags} if self.tags else {}
        return own | {"match": bool(self.matching)} | asdict(self.config) | asdict(self.sampling)

    def start(
        self, hardware: Hardware, workers: int | None, opened: StoreSource | None = None
    ) -> Callable[[Iterable[Any]], Generator[Outcome, None, None]]:
        """Load the views and return the work. `opened` is `stores`, if they are open already."""
        for model in self.models:
            model.network.to(hardware.device)
        source: StoreSource | PhotoSource
        if self.stores:
            source = opened or StoreSource(self.readers, self.stores)
        else:
            source = PhotoSource(self.readers, self.weights, hardware, bool(self.boxes), workers)
        writer = CaptionWriter(self.models, hardware.device, hardware.dtype)
        _ = writer.networks  # packing the weights is part of loading
        scorer = MatchScorer(self.matching, source, hardware) if self.matching else None
        return partial(self._caption, writer, scorer, source.read)

    def _caption(
        self,
        writer: CaptionWriter,
        scorer: MatchScorer | None,
        read: Callable[[Iterable[Any]], Generator[Item, None, None]],
        wanted: Iterable[Any],
    ) -> Generator[Outcome, None, None]:
        # Wide beams take more memory.
        size = max(1, min(BATCH_SIZE, BATCH_SIZE * 4 // self.config.beam))
        with closing(read(wanted)) as items:
            for batch in _batches(items, size):
                yield batch if isinstance(batch, Skipped) else self._lines(batch, writer, scorer)

    def _lines(
        self, batch: Mapping[str, Features], writer: CaptionWriter, scorer: MatchScorer | None
    ) -> list[Line]:
        own = [features[: len(self.models)] for features in batch.values()]
        lines = list(map(_line, batch, own, writer.write(own, self.config, self.sampling)))
        if self.tags:
            for line, tags in zip(lines, writer.tags(own, self.tags), strict=True):
                line["tags"] = tags
        if self.template:
            for line in lines:
                for entry in (line, *line.get("alternatives", ())):
                    entry["caption"] = _fill(self.template, entry["caption"], line.get("tags", ()))
        if scorer:
            summaries = list(map(scorer.summary, batch.values()))
            scores = scorer(summaries, [line["caption"] for line in lines]).tolist()
            lines = [line | {"match": score} for line, score in zip(lines, scores, strict=True)]
        return lines


def _fill(template: str, caption: str, tags: Sequence[str]) -> str:
    values = {"caption": caption, "tags": ", ".join(tags)}
    return re.sub(r"\{(caption|tags)\}", lambda found: values[found[1]], template)


def _batches(items: Iterable[Item], size: int) -> Iterator[dict[str, Features] | Skipped]:
    batch: dict[str, Features] = {}
    due = time.monotonic() + FIRST_WAIT_SECONDS
    for item in items:
        if isinstance(item, Skipped):
            yield item
        else:
            batch[item[0]] = item[1]
        if len(batch) >= size or (batch and time.monotonic() >= due):
            yield batch
            batch, due = {}, time.monotonic() + LONGEST_WAIT_SECONDS
    if batch:
        yield batch


def _line(key: str, features: Features, caption: Caption) -> Line:
    line: Line = {"image": key, "caption": caption.text, "score": caption.score}
    if (source := next(iter(features[0].values())).source).digest:
        line |= {"file_size": source.size, "digest": source.digest, SOURCE: source}
    if caption.alternatives:
        line["alternatives"] = [{"caption": c.text, "score": c.score} for c in caption.alternatives]
    return line
