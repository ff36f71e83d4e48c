"""A decoding process. It answers the requests on its standard input until that closes."""

import os
import pickle
import signal
import sys
import warnings
from contextlib import suppress
from pathlib import Path

from PIL import Image

from extract.images.decode import MAX_PIXELS, Decoded, UnreadableImage, decode_file

SECONDS_PER_IMAGE = 300
READY = "ready"


def configure_pillow() -> None:
    """Lift Pillow's limit to ours and silence its warnings, in a process that is our own."""
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    warnings.filterwarnings("ignore", module=r"PIL\.")


def serve() -> None:
    configure_pillow()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C ends
    with suppress(OSError):  # when memory runs out, the kernel should end us and not the job
        Path("/proc/self/oom_score_adj").write_text("1000")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a C library prints must stay out of the replies
    reply: Decoded | UnreadableImage | str = READY
    with suppress(EOFError, BrokenPipeError):
        while True:
            pickle.dump(reply, replies, protocol=5)
            replies.flush()
            path, resizes = pickle.load(sys.stdin.buffer)
            signal.alarm(SECONDS_PER_IMAGE)  # ends a decoder that hangs, even in C
            try:
                reply = decode_file(path, resizes)
            except UnreadableImage as error:
                reply = error
            except MemoryError:
                reply = UnreadableImage("decoding it ran out of memory")
            signal.alarm(0)


if __name__ == "__main__":
    serve()
