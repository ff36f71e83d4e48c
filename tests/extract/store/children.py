"""Forked processes, for tests in which a process may die."""

import itertools
import os
import signal
import traceback
import warnings


def start(function, *args):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # other tests leave threads behind
        process = os.fork()
    if process:
        return process
    try:
        function(*args)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def wait(process):
    """The exit status, or minus the signal."""
    return os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])


def run(function, *args):
    return wait(start(function, *args))


def die_at_step(step):
    """Make this process kill itself just before its `step`th sync, rename or deletion."""
    steps = itertools.count()

    def guarded(function):
        def call(*args, **kwargs):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*args, **kwargs)

        return call

    for name in ("fsync", "rename", "replace", "unlink"):
        setattr(os, name, guarded(getattr(os, name)))
