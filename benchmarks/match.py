"""How well `match` agrees with Flickr8k's experts, and how well it finds swapped captions.

DATA holds `images/`, the token file and the split lists. GRADES is `ExpertAnnotations.txt`. The
report of the swapped captions is left in --work.
"""

import json
from pathlib import Path

import click
import numpy as np
from scipy.stats import kendalltau

from caption.data import CaptionFiles
from extract.images.listing import list_images
from multiview_core.files.atomic import write_json
from multiview_core.speed.hardware import Hardware
from pipelines import extract_features
from pipelines.commands import options
from pipelines.commands.base import Command
from pipelines.models.matching import VIEW, PhotoMatcher
from pipelines.report.review import write_review

SWAPPED, WORST = 100, 150


def agreement(matcher: PhotoMatcher, texts: dict[str, str], grades: Path) -> dict[str, float]:
    """As is usual, this drops a photo's own captions, and counts each of a pair's three grades."""
    rows = sorted(map(str.split, grades.read_text().splitlines()), key=lambda row: row[1])
    owned = {(name.partition("#")[0], text) for name, text in texts.items()}
    rows = [row for row in rows if (row[0], texts[row[1]]) not in owned]
    scores = matcher.scores([row[0] for row in rows], [texts[row[1]] for row in rows])
    graded = np.array([row[2:] for row in rows], int).flatten()
    return {"pairs": len(rows), "tau_c": 100 * kendalltau(scores.repeat(3), graded, variant="c")[0]}


@click.command(cls=Command, help=__doc__)
@click.argument("data", type=options.PATH)
@click.argument("grades", type=options.PATH)
@click.option("--work", type=options.PATH, required=True)
def main(data: Path, grades: Path, work: Path) -> None:
    keys = (data / "Flickr_8k.testImages.txt").read_text().split()
    lines = (data / "Flickr8k.token.txt").read_text().splitlines()
    texts = dict(line.split("\t") for line in lines)
    (work / "photos").mkdir(parents=True, exist_ok=True)
    for key in keys:
        (work / "photos" / key).write_bytes((data / "images" / key).read_bytes())
    extract_features(work / "photos", store := work / "features", backbones=[VIEW])
    matcher = PhotoMatcher([], store, hardware := Hardware.choose(None, None))
    matcher.photos(keys)

    chosen = np.random.default_rng(0).choice(keys, SWAPPED, replace=False).tolist()
    donors = dict(zip(chosen, chosen[1:] + chosen[:1], strict=True))
    captions = {key: texts[f"{donors.get(key, key)}#0"] for key in keys}
    write_json(results := work / "swapped.json", captions)
    given = list_images([work / "photos"]), work / "review.html", CaptionFiles(), hardware
    write_review(*given, results=results, limit=len(keys), worst_first=True, features=store)
    page = (work / "review.html").read_text()
    worst = sorted(keys, key=page.index)[:WORST]
    found = {"swapped_among_worst": len(donors.keys() & worst), "page_megabytes": len(page) / 1e6}
    click.echo(json.dumps(agreement(matcher, texts, grades) | found))


if __name__ == "__main__":
    main()
