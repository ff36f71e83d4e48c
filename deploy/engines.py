"""Building an image and running it under a batch job's limits, with Docker or with buildah."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
LOCAL_BASE = "localhost/multiview-caption-base"

# In a mount namespace of its own: 64 MB of shared memory, and a read-only root, which is $0.
# buildah itself, but no other user, must be able to write to /run.
_CONFINE = (
    'mount -t tmpfs -o size=64m shm /dev/shm && mount --bind -o ro "$0" "$0" '
    '&& mount -t tmpfs -o mode=755 run "$0/run" && exec "$@"'
)


@dataclass(frozen=True)
class Run:
    """How a container starts. All have a read-only root, 64 MB of shared memory and one CPU."""

    user: str | None = None
    """None is the image's own."""
    volumes: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    network: bool = False

    def flags(self) -> list[str]:
        flags = [f"--user={self.user}"] if self.user else []
        flags += [f"--volume={volume}" for volume in self.volumes]
        return flags + [f"--env={name}={value}" for name, value in self.variables.items()]


class Docker:
    def __init__(self, image: str) -> None:
        self.image = image

    def build(self, flags: Sequence[str]) -> None:
        subprocess.run(["docker", "build", *flags, "--tag", self.image, PROJECT], check=True)

    def command(self, run: Run, arguments: Sequence[str]) -> list[str]:
        limits = ["--read-only", "--shm-size=64m", "--cpus=1", "--cap-drop=ALL"]
        limits += [] if run.network else ["--network=none"]
        return ["docker", "run", "--rm", *limits, *run.flags(), self.image, *arguments]

    def close(self) -> None:
        """Each container removed itself."""


class Buildah:
    """For root on a machine with no engine and no registry.

    A chroot sets no limits, so `unshare` and `taskset` set them around it.
    """

    def __init__(self, image: str) -> None:
        self.image = image
        self._container = ""

    def build(self, flags: Sequence[str]) -> None:
        if not any(name.startswith(f"{LOCAL_BASE}-build:") for name in self._images()):
            script = PROJECT / "deploy" / "base-image.sh"
            subprocess.run([script, LOCAL_BASE], check=True)
        bases = (
            f"--build-arg=BASE_IMAGE={LOCAL_BASE}",
            f"--build-arg=BUILD_IMAGE={LOCAL_BASE}-build",
        )
        options = ["--isolation=chroot", "--pull-never", "--layers", *bases, *flags]
        subprocess.run(["buildah", "build", *options, "--tag", self.image, PROJECT], check=True)

    def command(self, run: Run, arguments: Sequence[str]) -> list[str]:
        if not self._container:
            # The vfs storage driver copies the whole image for a container, so all runs share one.
            self._container = self._ask("from", "--pull-never", self.image)
            self._root = self._ask("mount", self._container)
            image = json.loads(self._ask("inspect", "--type=image", self.image))
            self._entry_point = image["OCIv1"]["config"]["Entrypoint"]
            # What buildah mounts over must exist before the root is read-only.
            Path(self._root, "data").mkdir()
            for name in ("hosts", "hostname", "resolv.conf"):
                Path(self._root, "etc", name).touch()
        return [
            *("taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))),
            *("unshare", "--mount", *([] if run.network else ["--net"])),
            *("sh", "-c", _CONFINE, self._root),
            *("buildah", "run", "--isolation=chroot", *run.flags(), self._container, "--"),
            *self._entry_point,
            *arguments,
        ]

    def close(self) -> None:
        if self._container:
            self._ask("rm", self._container)

    def _images(self) -> list[str]:
        return self._ask("images", "--format={{.Name}}:{{.Tag}}").split()

    def _ask(self, *arguments: str) -> str:
        return subprocess.check_output(["buildah", *arguments], text=True).strip()
