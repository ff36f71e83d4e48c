"""Tars as img2dataset writes them through webdataset's TarWriter."""

import io
import json
import tarfile

from PIL import Image


def picture(number, format="JPEG"):
    """An image whose width tells its number."""
    file = io.BytesIO()
    Image.new("RGB", (8 + number, 8), (number, 0, 0)).save(file, format)
    return file.getvalue()


def sample(key, image, caption, suffix="jpg", **fields):
    record = {"caption": caption, "key": key, "status": "success", "error_message": None, **fields}
    members = {suffix: image, "json": json.dumps(record, indent=4).encode()}
    return [
        (f"{key}.{it}", data) for it, data in sorted((members | {"txt": caption.encode()}).items())
    ]


def write_tar(path, members, mode="w", format=tarfile.PAX_FORMAT):
    """A member is a name and its bytes, or a `TarInfo` with no data."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, format=format) as tar:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                tar.addfile(member)
            else:
                info = tarfile.TarInfo(member[0])
                info.size, info.mtime = len(member[1]), 1700000000.25  # a fraction needs PAX
                tar.addfile(info, io.BytesIO(member[1]))
    return path


def write_shard(folder, number, samples):
    path = write_tar(folder / f"{number:05d}.tar", [member for one in samples for member in one])
    path.with_suffix(".parquet").write_bytes(b"PAR1\x15\x04")
    stats = {"count": len(samples), "successes": len(samples), "status_dict": {"success": 1}}
    (folder / f"{number:05d}_stats.json").write_text(json.dumps(stats, indent=4))
    return path


def numbered(count, first=0):
    return [sample(f"{n:09d}", picture(n), f"photo {n}") for n in range(first, first + count)]
