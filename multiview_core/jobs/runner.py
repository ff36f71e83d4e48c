"""How every job over many images goes: plan, run, skip, summarise."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import ClassVar, Generic, NamedTuple, TypeVar

from multiview_core.errors import InputError
from multiview_core.jobs.job_array import JobPart
from multiview_core.jobs.progress import track
from multiview_core.jobs.skipped import Skipped, log_skipped, write_skipped

log = logging.getLogger(__name__)

Task = TypeVar("Task")
Result = TypeVar("Result")


class Job(ABC, Generic[Task, Result]):
    title: ClassVar[str]
    """Such as `Captioning`, for the display of progress."""
    verb: ClassVar[str]
    """Such as `captioned`, for the summary and as the name of its field in JSON logs."""
    size: int
    """The number of images in this job, done or not."""
    part: JobPart | None

    @abstractmethod
    def plan(self, stack: ExitStack) -> tuple[Sequence[Task], list[Skipped]]:
        """Return a task for each image that needs work, and the images that cannot have any."""

    @abstractmethod
    def start(self, tasks: Sequence[Task]) -> Generator[Result | Skipped, None, None]:
        """Load what the tasks need, and return a generator that does them."""

    @abstractmethod
    def save(self, results: Iterable[Result]) -> None:
        """Store each result as it comes, so that a stop loses little."""

    @abstractmethod
    def finish(self, skipped: Sequence[Skipped]) -> Path | None:
        """Tidy up, and return the output that the list of skipped images belongs to, if any."""

    def images_in(self, result: Result) -> int:
        return 1


class Summary(NamedTuple):
    processed: int
    already_done: int
    skipped: list[Skipped]


def run_job(job: Job[Task, Result]) -> Summary:
    skipped: list[Skipped] = []
    if job.part:
        log.info("Doing part %s: %s images.", job.part.name, f"{job.size:,}")

    def skip(item: Skipped) -> None:
        log_skipped(item)
        skipped.append(item)

    def results(outcomes: Iterable[Result | Skipped]) -> Iterator[Result]:
        for outcome in outcomes:
            if isinstance(outcome, Skipped):
                skip(outcome)
                advance(1)
            else:
                yield outcome
                advance(job.images_in(outcome))

    with ExitStack() as stack:
        tasks, unusable = job.plan(stack)
        for item in unusable:
            skip(item)
        outcomes = stack.enter_context(closing(job.start(tasks))) if tasks else ()
        started = time.monotonic()
        with track(job.title, len(tasks)) as advance:
            job.save(results(outcomes))
    seconds, attempted = time.monotonic() - started, len(tasks) + len(unusable)

    if out := job.finish(skipped):
        write_skipped(out, skipped, job.part)
    summary = Summary(attempted - len(skipped), job.size - attempted, skipped)
    if not (summary.processed or summary.already_done or job.part):
        raise InputError(f"No image could be used; for {skipped[0].image}, {skipped[0].reason}.")
    _log_summary(job.verb, summary, seconds)
    return summary


def _log_summary(verb: str, summary: Summary, seconds: float) -> None:
    count, already_done, skipped = summary.processed, summary.already_done, len(summary.skipped)
    rate = count / max(seconds, 1e-9)
    fields = {verb: count, "already_done": already_done, "skipped": skipped}
    log.info(
        "%s %s images%s; %s were done already, and %s skipped.",
        verb.capitalize(),
        f"{count:,}",
        f" in {seconds:,.1f} s, at {rate:.2f} a second" if count else "",
        *(f"{already_done:,}", f"{skipped:,}"),
        extra={"event": "summary", "fields": fields | {"seconds": seconds, "per_second": rate}},
    )
