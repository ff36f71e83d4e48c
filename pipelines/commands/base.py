"""What all commands share: their console, their errors and their exit statuses."""

import errno
import signal
import threading
from collections.abc import Sized
from typing import Any

import click

from extract.store.errors import InputError, JobError
from pipelines import console

EXIT_FAILED, EXIT_UNUSABLE, EXIT_SKIPPED = 1, 2, 3

_FIXES = {
    errno.ENOSPC: "Free some space and run the command again; finished work is kept.",
    errno.EDQUOT: "Free some space and run the command again; finished work is kept.",
    errno.EROFS: "Choose a place that can be written to.",
    errno.EACCES: "Check its permissions, or choose another place.",
}


def _failure(message: str, status: int) -> click.ClickException:
    failure = click.ClickException(message)
    failure.exit_code = status  # type: ignore[misc]
    return failure


def _terminate(number: int, frame: object) -> None:
    """Unwind as Ctrl-C does, so that open shards are sealed and outputs are flushed."""
    raise KeyboardInterrupt


class Command(click.Command):
    """Use as `@click.command(cls=Command)`: expected errors become messages, not tracebacks."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["context_settings"] = {"help_option_names": ["-h", "--help"]}
        super().__init__(*args, **kwargs)
        click.version_option(package_name="multiview-caption")(self)

    def invoke(self, ctx: click.Context) -> Any:
        console.set_up()
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, _terminate)
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            message = "Stopped. Finished work is saved; run the same command again to go on."
            raise _failure(message, EXIT_FAILED) from None
        except InputError as error:
            raise _failure(str(error), EXIT_UNUSABLE) from error
        except JobError as error:
            raise _failure(str(error), EXIT_FAILED) from error
        except OSError as error:
            if error.errno in (None, errno.EPIPE):
                raise
            place = f"{error.filename}: " if error.filename else ""
            message = f"{place}{error.strerror}. {_FIXES.get(error.errno, '')}".strip()
            raise _failure(message, EXIT_FAILED) from error


class Group(Command, click.Group):
    """A `Command` with subcommands."""


def finish(skipped: Sized) -> None:
    """End with status 3 if any input was skipped."""
    if len(skipped):
        raise click.exceptions.Exit(EXIT_SKIPPED)
