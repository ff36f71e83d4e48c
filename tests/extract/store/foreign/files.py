"""Feature files, written and read as their publishers' descriptions say."""

import base64
import csv
import sys

import numpy as np

from tests.extract.store.stores import random


def features(name, view="a", count=3, width=5):
    return random(name, view).uniform(0, 9, (count, width)).astype("f4")


def boxes(name, count=3):
    return random(name).uniform(100, 400, (count, 4)).astype("f4")


def b64(array):
    return base64.b64encode(array.tobytes()).decode()


def row(name, view="a", count=3, width=5, shift=0.0):
    arrays = boxes(name, count) + np.float32(shift), features(name, view, count, width)
    return [name, "640", "480", str(count), *map(b64, arrays)]


def write_tsv(path, rows):
    path.write_text("".join("\t".join(fields) + "\r\n" for fields in rows))
    return path


def read_tsv(path):
    limit = csv.field_size_limit(sys.maxsize)
    with path.open(newline="", errors="surrogateescape") as file:
        rows = list(csv.reader(file, delimiter="\t"))
    csv.field_size_limit(limit)
    return rows


def decoded(field, count):
    return np.frombuffer(base64.b64decode(field), "f4").reshape(int(count), -1)


def stored(store, key, name=None, view="a", under=None):
    found = store.read(key, under).regions.features
    return np.array_equal(found, features(name or key, view).astype("f2"))
