"""The part of the image's check that runs inside it: `facts`, or `inputs FOLDER`."""

import json
import os
import socket
import ssl
import sys
from pathlib import Path


def facts() -> dict[str, object]:
    """What the image holds, and the limits that are really in force."""
    import ray
    import torch
    from detectron2 import _C

    from multiview_core.jobs.cores import usable_cores

    bundle = os.environ["SSL_CERT_FILE"]
    shared = os.statvfs("/dev/shm")
    interfaces = [name for _, name in socket.if_nameindex()]
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    files = [
        Path(folder, name)
        for top in Path("/").iterdir()
        if top.name in ("etc", "opt", "usr", "var")
        for folder, _, names in os.walk(top)
        for name in names
    ]
    return {
        "uid": os.getuid(),
        "read_only_root": bool(os.statvfs("/").f_flag & os.ST_RDONLY),
        "shared_megabytes": shared.f_blocks * shared.f_frsize >> 20,
        "cores": usable_cores(),
        "offline": interfaces == ["lo"] or not routes,
        "system_certificates": any(Path("/etc/ssl/certs").glob("*")),
        "own_certificates": bool(ssl.create_default_context(cafile=bundle).get_ca_certs()),
        "torch_cuda": torch.version.cuda,
        "detectron2_cuda": _C.has_cuda(),
        "cuda_libraries": any(path.name.startswith(("libcudart", "libcublas")) for path in files),
        "ray": ray.__version__,
        "gigabytes": round(sum(path.lstat().st_size for path in files) / 1e9, 2),
    }


def write_inputs(folder: Path) -> None:
    """Drawn scenes with captions, photos of which one is broken, and seeded weights for r101."""
    import torch

    from extract.views.bottom_up import DETECTORS
    from pipelines.commands.demo import draw_scenes, write_captions

    write_captions(folder / "captions.csv", draw_scenes(folder / "scenes", 6))
    write_captions(folder / "references.csv", draw_scenes(folder / "photos", 3, seed=1))
    (folder / "photos" / "broken.jpg").write_bytes(b"not a photo")
    torch.manual_seed(0)
    tensors = DETECTORS["r101"].network().state_dict()
    for name, tensor in tensors.items():
        if tensor.ndim == 4:
            # Small enough that 101 layers do not overflow the store's fp16.
            damped = any(part in name for part in ("stem", "conv3", "anchor_deltas"))
            torch.nn.init.kaiming_normal_(tensor).mul_(0.05 if damped else 1)
    torch.save({"model": tensors}, folder / "r101.pth")


if __name__ == "__main__":
    if sys.argv[1] == "facts":
        print(json.dumps(facts()))
    else:
        write_inputs(Path(sys.argv[2]))
