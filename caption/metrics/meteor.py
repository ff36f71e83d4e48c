"""METEOR 1.5, from the jar that pycocoevalcap ships and with its settings.

pycocoevalcap's own wrapper talks to Java over pipes, and can wait for ever if Java stalls or writes
a decimal comma. Here Java reads whole files, in a fixed locale and under a time limit.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from multiview_core.errors import InputError, JobError

NO_JAVA = (
    "METEOR needs Java, and none was found that runs. Install one (`apt install "
    "default-jre-headless`, or `conda install -c conda-forge openjdk`)."
)
# Far beyond what a slow machine needs: these limits only end a Java that is stuck.
START_SECONDS = 60.0
LOAD_SECONDS = 600.0
SECONDS_PER_REFERENCE = 0.05

_JVM_OPTIONS = ("-Xmx2G", "-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8")


def find_java() -> str | None:
    """Find a `java` that starts, on PATH or in this environment, which may not be activated."""
    prefix = Path(sys.prefix)
    for folders in (os.environ.get("PATH"), prefix / "bin", prefix / "Library" / "bin"):
        # macOS has a `java` that only says that there is none.
        if (java := shutil.which("java", path=folders)) and _starts(java):
            return str(Path(java).absolute())
    return None


def meteor(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """Return the corpus score, from 0 to 1, of tokenized lines."""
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
            done = _run([*command, "-l", "en", "-norm", "-r", str(width)], limit, folder)
        except subprocess.TimeoutExpired as error:
            raise _failure(java, f"no answer in {limit:.0f} seconds") from error
    final = re.search(r"^Final score:\s+(\d\.\d+(E-\d+)?)$", done.stdout, re.MULTILINE)
    if done.returncode or final is None:
        said = " ".join((done.stderr.strip() or done.stdout[-300:]).split())[:300]
        raise _failure(java, f"exit status {done.returncode}, {said or 'no message'}")
    return float(final[1])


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
