"""METEOR 1.5, from the jar that pycocoevalcap ships and with its settings.

pycocoevalcap's own wrapper talks to Java over pipes, and can wait for ever if Java stalls or writes
a decimal comma. Here Java reads whole files, in a fixed locale and under a time limit.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np

from multiview_core.errors import InputError, JobError

NO_JAVA = (
    "METEOR needs Java, and none was found that runs. Install one (`apt install "
    "default-jre-headless`, or `conda install -c conda-forge openjdk`)."
)
# Far beyond what a slow machine needs: these limits only end a Java that is stuck.
START_SECONDS = 60.0
LOAD_SECONDS = 600.0
SECONDS_PER_REFERENCE = 0.05

_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_KINDS = 1.0, 0.6, 0.8, 0.6
"""The weights of matches that are exact, of stems, of synonyms and of paraphrases, for English."""
_COUNTS = 23
_JVM_OPTIONS = ("-Xmx2G", "-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8")


def find_java() -> str | None:
    """Find a `java` that starts, on PATH or in this environment, which may not be activated."""
    prefix = Path(sys.prefix)
    for folders in (os.environ.get("PATH"), prefix / "bin", prefix / "Library" / "bin"):
        # macOS has a `java` that only says that there is none.
        if (java := shutil.which("java", path=folders)) and _starts(java):
            return str(Path(java).absolute())
    return None


def count(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """Align tokenized lines, and return a row of the counts that `formula` takes for each."""
    if (java := find_java()) is None:
        raise InputError(NO_JAVA)
    # The jar wants equally many references for all. It takes the best, so repeats change nothing.
    width = max(map(len, references))
    padded = [image[min(i, len(image) - 1)] for image in references for i in range(width)]
    limit = LOAD_SECONDS + SECONDS_PER_REFERENCE * len(padded)
    jar = files("pycocoevalcap") / "meteor" / "meteor-1.5.jar"
    with tempfile.TemporaryDirectory() as folder:
        for name, lines in (("candidates", candidates), ("references", padded)):
            text = "".join(" ".join(line.split()) + "\n" for line in lines)
            Path(folder, name).write_text(text, "utf-8", "replace")
        command = [java, *_JVM_OPTIONS, "-jar", str(jar), "candidates", "references"]
        try:
            done = _run([*command, "-l", "en", "-norm", "-r", str(width), "-ssOut"], limit, folder)
        except subprocess.TimeoutExpired as error:
            raise _failure(java, f"no answer in {limit:.0f} seconds") from error
    rows = [row for line in done.stdout.splitlines() if len(row := line.split()) == _COUNTS]
    if done.returncode or len(rows) != len(candidates):
        said = " ".join((done.stderr.strip() or done.stdout[-300:]).split())[:300]
        raise _failure(java, f"exit status {done.returncode}, {said or 'no message'}")
    counts = np.array(rows, float)
    whole = (counts[:, :2] == counts[:, -2:]).all(axis=1) & (counts[:, -3] == 1)
    counts[whole, -3] = 0  # a sentence that matches in one piece is not fragmented
    return counts


def formula(sums: np.ndarray) -> np.ndarray:
    """Return METEOR times 100 (Denkowski and Lavie, 2014).

    The counts come in pairs, of the candidate and the reference: words, function words, and for
    each kind of match, content words and function words. Then come chunks, and a pair of matches.
    """
    words, function_words = sums[..., :2], sums[..., 2:4]
    matches = sums[..., 4:-3].reshape(*sums.shape[:-1], len(_KINDS), 2, 2)
    matched = np.einsum("...kws,k,w->...s", matches, _KINDS, [_DELTA, 1 - _DELTA])
    lengths = _DELTA * (words - function_words) + (1 - _DELTA) * function_words
    with np.errstate(invalid="ignore"):
        precision, recall = np.moveaxis(matched / lengths, -1, 0)
        mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
        fragmentation = sums[..., -3] / sums[..., -2:].mean(axis=-1)
    return 100 * np.nan_to_num(mean * (1 - _GAMMA * fragmentation**_BETA))


def _starts(java: str) -> bool:
    try:
        return _run([java, "-version"], START_SECONDS).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


def _run(
    command: list[str], limit: float, folder: str | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=limit,
    )


def _failure(java: str, cause: str) -> JobError:
    return JobError(
        f"{java} gave no METEOR score ({cause}). It needs 2 GB of memory. "
        "To go without METEOR, name the other scores with --metrics."
    )
