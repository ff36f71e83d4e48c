"""The last line of a job: its counts and its rate, for people and for JSON logs."""

import logging

log = logging.getLogger(__name__)


def log_summary(verb: str, count: int, already_done: int, skipped: int, seconds: float) -> None:
    """Log that `count` images were, say, `captioned`. That `verb` also names the JSON field."""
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
