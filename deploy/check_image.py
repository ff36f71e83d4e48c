"""`make docker-check`: build the image, and do a user's whole job in it under tight limits.

It needs only Python's standard library, and Docker or buildah.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from engines import Buildah, Docker, Run

USERS = {None: 1000, "54321:54321": 54321}
"""The image's own user and an arbitrary one, with their uids."""
PHOTOS = [f"scene-{number:03d}.png" for number in range(3)]


@dataclass(frozen=True)
class Container:
    engine: Docker | Buildah
    run: Run

    def __call__(self, line: str, status: int = 0) -> subprocess.CompletedProcess[str]:
        print(f"  docker run IMAGE {line}", flush=True)
        done = subprocess.run(
            self.engine.command(self.run, line.split()),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        said = done.stdout + done.stderr
        expect(done.returncode == status, f"exit status {status}, not {done.returncode}", said)
        expect(not re.search(r"Traceback|\wWarning:", said), "no traceback or Python warning", said)
        return done

    def plus(self, *volumes: str, network: bool = False, **variables: str) -> "Container":
        run = replace(self.run, volumes=[*self.run.volumes, *volumes], network=network)
        return Container(self.engine, replace(run, variables={**run.variables, **variables}))


def expect(holds: bool, what: str, found: object) -> None:
    if not holds:
        sys.exit(f"FAILED: expected {what}, and found:\n{found}")


def expect_captions(path: Path) -> None:
    def read(source: Path) -> list[dict[str, str]]:
        return [json.loads(line) for line in source.read_text("utf-8").splitlines()]

    lines = read(path)
    expect(sorted(line["image"] for line in lines) == PHOTOS, "one line for each photo", lines)
    expect(all(line["caption"] for line in lines), "a caption on each line", lines)
    skipped = read(path.with_name(f"{path.name}.skipped.jsonl"))
    expect([line["image"] for line in skipped] == ["broken.jpg"], "broken.jpg skipped", skipped)


def check_limits(container: Container, uid: int, cuda: str) -> None:
    facts = json.loads(container("python /data/inside.py facts").stdout)
    print(f"    {facts}")
    expected = {
        "uid": uid,
        "read_only_root": True,
        "shared_megabytes": 64,
        "cores": 1,
        "offline": True,
        "system_certificates": False,
        "own_certificates": True,
        "torch_cuda": cuda or None,
        "detectron2_cuda": bool(cuda),
        "cuda_libraries": bool(cuda),
    }
    expect(expected.items() <= facts.items(), str(expected), facts)


def check_job(container: Container, data: Path, out: Path) -> None:
    """Fetch r101 from a mirror, and then with a read-only cache extract, train, caption, score."""
    fetcher = container.plus(f"{out}/cache:/cache", MULTIVIEW_CAPTION_MIRROR="file:///data")
    fetcher("fetch-weights --backbones r101")
    job = container.plus(f"{out}/cache:/cache:ro")
    job("extract-features /data/scenes --backbones r101 --image-size r101=48")
    job("caption-train --captions /data/captions.csv --config tiny --set epochs=30")

    job = job.plus(f"{data}/photos:/images:ro")
    refusal = job.plus(f"{data}/empty:/model:ro")("", status=2).stderr
    expect("is empty" in refusal, "an empty /model to be refused", refusal)
    job.plus(f"{out}/run:/model:ro")("", status=3)
    expect_captions(out / "captions.jsonl")
    scores = json.loads(
        job("caption-eval captions.jsonl --captions /data/references.csv --json").stdout
    )
    print(f"    {scores}")
    expect(scores["METEOR"] > 0 and scores["BLEU-1"] > 0, "scores above 0", scores)


def check_parts(container: Container, data: Path, out: Path) -> None:
    """What the Kubernetes Jobs run."""
    volumes = f"{data}/photos:/images:ro", f"{out}/run:/model:ro", f"{out}/cache:/cache:ro"
    pod = container.plus(*volumes, MULTIVIEW_CAPTION_SKIPPED_OK="1")
    for part in range(2):
        pod(f"--shard {part}/2 --out parts/{part}.jsonl")
    container.plus(MULTIVIEW_CAPTION_SKIPPED_OK="1")("caption-merge parts --out merged.jsonl")
    expect_captions(out / "merged.jsonl")


def check_general(container: Container, data: Path, out: Path) -> None:
    """The one step with a network is the download from the Hugging Face hub."""
    unmounted = Container(container.engine, Run(volumes=[f"{data}/photos:/images:ro"]))
    refusal = unmounted("", status=2).stderr
    expect("Nothing is mounted at /out" in refusal, "a missing /out to be refused", refusal)

    settings = {name: value for name, value in os.environ.items() if name.startswith("HF_HUB_")}
    if bundle := os.environ.get("SSL_CERT_FILE"):  # such as a proxy's, which the image cannot know
        shutil.copyfile(bundle, data / "certificates.pem")
        settings["SSL_CERT_FILE"] = "/data/certificates.pem"
    container.plus(f"{out}/cache:/cache", network=True, **settings)("fetch-weights")

    job = container.plus(f"{out}/cache:/cache:ro", f"{data}/photos:/images:ro")
    said = job("--match --out general.jsonl", status=3).stderr
    expect("model general" in said, "the log to name the model", said)
    expect_captions(out / "general.jsonl")
    scored = (out / "general.jsonl").read_text("utf-8")
    expect(scored.count('"match":') == len(PHOTOS), "a match on each line", scored)
    job("extract-features --backbones siglip2 --out siglip2", status=3)
    (data / "names.txt").write_text("disc\n")
    job("--names /data/names.txt --tags 3 --out named.jsonl", status=3)
    expect_captions(out / "named.jsonl")


def check(engine: Docker | Buildah, folder: Path, cuda: str, general: bool) -> None:
    def shared_folder(path: Path) -> Path:
        path.mkdir()
        path.chmod(0o777)
        return path

    folder.chmod(0o755)
    data = shared_folder(folder / "data")
    (data / "empty").mkdir()
    shutil.copyfile(Path(__file__).with_name("inside.py"), data / "inside.py")
    try:
        Container(engine, Run(volumes=[f"{data}:/data"]))("python /data/inside.py inputs /data")
        for user, uid in USERS.items():
            print(f"As the user {uid}:")
            out = shared_folder(folder / str(uid))
            shared_folder(out / "cache")
            container = Container(engine, Run(user, [f"{data}:/data:ro", f"{out}:/out"]))
            check_limits(container, uid, cuda)
            check_job(container, data, out)
        check_parts(container, data, out)
        if general:
            check_general(container, data, out)
    finally:
        # Only their owners may delete what the containers wrote.
        for user, uid in USERS.items():
            clean = ["find", "/out", "-depth", "-mindepth", "2", "-uid", str(uid), "-delete"]
            subprocess.run(engine.command(Run(user, [f"{folder}:/out"]), clean), check=False)


def main() -> None:
    rootful = os.geteuid() == 0 and shutil.which("buildah")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--engine",
        choices=["docker", "buildah"],
        default="buildah" if rootful else "docker",
        help="default: buildah for root where it is installed, else docker",
    )
    parser.add_argument("--image", default="multiview-caption", help="the image's name")
    parser.add_argument("--cuda", default="", metavar="VERSION", help="the build argument CUDA")
    parser.add_argument("--no-build", action="store_true", help="check an image that exists")
    parser.add_argument("--no-general", action="store_true", help="where the hub is out of reach")
    options = parser.parse_args()

    advice = "With no Docker engine, install buildah and debootstrap, and run this as root."
    if not shutil.which(options.engine):
        sys.exit(f"There is no {options.engine} on the PATH. {advice}")
    os.umask(0o022)  # the containers' users must read what this writes
    engine = {"docker": Docker, "buildah": Buildah}[options.engine](options.image)
    try:
        if not options.no_build:
            engine.build([f"--build-arg=CUDA={options.cuda}"] if options.cuda else [])
        with closing(engine), tempfile.TemporaryDirectory() as folder:
            check(engine, Path(folder), options.cuda, not options.no_general)
    except subprocess.CalledProcessError as error:
        sys.exit(f"FAILED: {error} {advice if options.engine == 'docker' else ''}")
    print(f"The image {options.image} passed.")


if __name__ == "__main__":
    main()
