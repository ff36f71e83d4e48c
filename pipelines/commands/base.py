"""What all commands share: their console, their errors and their exit statuses."""

import errno
import logging
import signal
import threading
from collections.abc import Sized
from typing import Any

import click

from multiview_core.errors import InputError, JobError, is_out_of_memory
from multiview_core.files.keys import controls_as_symbols
from pipelines.process import console
from pipelines.process import resources as process

log = logging.getLogger(__name__)

_LOG_FORMAT = "multiview-caption.log-format"
EXIT_FAILED, EXIT_UNUSABLE, EXIT_SKIPPED = 1, 2, 3

_FIXES = {
    errno.ENOSPC: "Free some space and run the command again; finished work is kept.",
    errno.EDQUOT: "Free some space and run the command again; finished work is kept.",
    errno.EROFS: "Choose a place that can be written to.",
    errno.EACCES: "Check its permissions, or choose another place.",
}


def _failure(message: str, status: int) -> click.ClickException:
    failure = click.ClickException("\n".join(map(controls_as_symbols, message.split("\n"))))
    failure.exit_code = status  # type: ignore[misc]
    return failure


def _terminate(number: int, frame: object) -> None:
    """Unwind as Ctrl-C does, so that open shards are sealed and outputs are flushed."""
    raise KeyboardInterrupt


def _note_log_format(context: click.Context, _: click.Parameter, value: str | None) -> None:
    if value is not None:
        context.meta[_LOG_FORMAT] = value


class Command(click.Command):
    """Use as `@click.command(cls=Command)`: expected errors become messages, not tracebacks."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["context_settings"] = {"help_option_names": ["-h", "--help"]}
        super().__init__(*args, **kwargs)
        click.version_option(package_name="multiview-caption")(self)
        click.option(
            "--log-format",
            type=click.Choice(["text", "json"]),
            envvar="MULTIVIEW_CAPTION_LOG_FORMAT",
            show_envvar=True,
            expose_value=False,
            callback=_note_log_format,
            help="json makes each line on stderr an object.  [default: text]",
        )(self)

    def invoke(self, ctx: click.Context) -> Any:
        as_json = ctx.meta.get(_LOG_FORMAT) == "json"
        console.set_up(as_json)
        process.fit_threads_to_cores()
        process.keep_freed_memory()
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, _terminate)
            if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
                signal.signal(signal.SIGHUP, _terminate)
        try:
            return self._invoke_explaining(ctx)
        except Exception as error:
            if not as_json or isinstance(error, click.exceptions.Exit | BrokenPipeError):
                raise
            status = getattr(error, "exit_code", EXIT_FAILED)
            expected = isinstance(error, click.ClickException)
            extra = {"event": "error", "fields": {"status": status}}
            log.error("%s", error, exc_info=not expected, extra=extra)
            raise click.exceptions.Exit(status) from error

    def _invoke_explaining(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            message = "Stopped. Finished work is saved; run the same command again to go on."
            raise _failure(message, EXIT_FAILED) from None
        except InputError as error:
            raise _failure(str(error), EXIT_UNUSABLE) from error
        except JobError as error:
            raise _failure(str(error), EXIT_FAILED) from error
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            message = (
                "Out of memory. Finished work is saved. Free some, or choose smaller settings."
            )
            raise _failure(message, EXIT_FAILED) from error
        except OSError as error:
            if error.errno in (None, errno.EPIPE):
                raise
            place = f"{error.filename}: " if error.filename else ""
            message = f"{place}{error.strerror}. {_FIXES.get(error.errno, '')}".strip()
            raise _failure(message, EXIT_FAILED) from error


class Group(Command, click.Group):
    """A `Command` with subcommands."""

    command_class = Command


def finish(skipped: Sized) -> None:
    """End with status 3 if any input was skipped."""
    if len(skipped):
        raise click.exceptions.Exit(EXIT_SKIPPED)
