"""An experiment's plan: the rows of a table, and the photos and captions that they share."""

import difflib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from caption.data import CaptionFiles
from caption.metrics import MATCH, choose
from caption.saving.saved_model import ModelSpec
from caption.training.presets import PRESETS
from caption.training.run_folder import PHASES
from extract.store.store import FeatureStore
from extract.views.registry import DEFAULT_VIEWS
from multiview_core.errors import InputError
from multiview_core.files.configs import read_config_file
from multiview_core.settings.fields import convert
from pipelines.experiment.rows import Row, StoreNeed
from pipelines.jobs.training import TrainingOptions
from pipelines.models.locating import find_models

MOST_RUNS = 1000
_TRAINING_KEYS = "config", "settings", "init", "glove", "text", "names"
_COLUMN_KEYS = "image_column", "caption_column", "encoding"
_PLAN_KEYS = (
    *(
        "images",
        "exclude",
        "features",
        "captions",
        "extraction",
        "rows",
        "seeds",
        "phases",
        "metrics",
    ),
    *("submissions", *_TRAINING_KEYS, *_COLUMN_KEYS),
)
PER_VIEW_KEYS = "image_sizes", "grid_sizes", "weights"
_EXTRACTION_TYPES = {"min_boxes": int, "max_boxes": int, "precision": str, "workers": int}


@dataclass(frozen=True)
class Submission:
    """A file of one row's captions for other images than the table's, such as a test server's."""

    name: str
    row: Row
    captions: CaptionFiles
    """It lists the images and their ids."""


@dataclass(frozen=True)
class ExperimentPlan:
    images: Sequence[Path]
    exclude: Sequence[str]
    features: Path | None
    """A finished store that all rows read, in place of `images`."""
    captions: CaptionFiles
    extraction: Mapping[str, Any]
    """Keywords of `extract_features`. Those for single views apply where the view is extracted."""
    rows: Sequence[Row]
    seeds: Sequence[int]
    phases: Sequence[str]
    """The phases of training whose best models are reported. With none, each run's best is."""
    metrics: Sequence[str]
    submissions: Sequence[Submission]

    def only(self, names: Sequence[str]) -> "ExperimentPlan":
        """Return the plan with just these rows in its table."""
        _check_keys(names, [row.name for row in self.rows], "row")
        rows = [row for row in self.rows if row.name in names]
        submissions = [file for file in self.submissions if file.row in rows]
        return replace(self, rows=rows, submissions=submissions)

    @property
    def needed_rows(self) -> list[Row]:
        """The rows of the table, each after those that it is made from."""
        return list(dict.fromkeys(needed for row in self.rows for needed in row.lineage))


class _PlanLoader(yaml.SafeLoader):
    """It reads a name such as `no` or `1.10` as it is typed, and refuses one that comes twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        if repeated := [name for name, count in names.items() if count > 1]:
            raise yaml.YAMLError(f"{repeated[0]!r} comes twice after line {node.start_mark.line}.")
        return super().construct_mapping(node, deep)


for _kind in ("bool", "int", "float", "timestamp"):
    _PlanLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


def read_plan(name: Path) -> ExperimentPlan:
    """Read and check a plan. The paths of an installed one start in the working folder."""
    path, folder = (name, name.parent) if name.is_file() else (_installed_plan(name), Path())
    content = read_config_file(path, _PlanLoader)
    try:
        return _PlanReader(_mapping(content, "A plan"), folder).read()
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


def _installed_plan(name: Path) -> Path:
    root = Path(str(resources.files("experiments")))
    plans = {path.relative_to(root).with_suffix(""): path for path in sorted(root.glob("*/*.yaml"))}
    if (found := plans.get(Path(str(name).removesuffix(".yaml")))) is None:
        installed = ", ".join(map(str, plans))
        raise InputError(f"{name} is not a file, nor one of the installed plans: {installed}.")
    return found


class _PlanReader:
    def __init__(self, content: Mapping[str, Any], folder: Path) -> None:
        _check_keys(content, _PLAN_KEYS, "key")
        self.content, self.folder = content, folder
        self.features = next(iter(self._paths(content, "features")), None)
        self.seeds = [convert("seeds", seed, int) for seed in _listed(content.get("seeds", 0))]
        self.rows: dict[str, Row] = {}
        self.architectures: dict[str, str] = {}

    def read(self) -> ExperimentPlan:
        content, images = self.content, self._paths(self.content, "images")
        if bool(images) == bool(self.features):
            raise InputError("A plan needs either images to extract, or the features of a store.")
        rows = _mapping(content.get("rows"), "rows")
        if not (rows and self.seeds and self._paths(content, "captions")):
            raise InputError("A plan needs captions, one row or more, and one seed or more.")
        if len(set(self.seeds)) < len(self.seeds) or len(rows) * len(self.seeds) > MOST_RUNS:
            raise InputError(f"Seeds must differ, and give at most {MOST_RUNS:,} runs in all.")
        for name, row in rows.items():
            try:
                self.rows[name] = self._row(name, _mapping(row, "It"))
            except InputError as error:
                raise InputError(f"In the row {name!r}: {error}") from error
        phases = _names(content.get("phases"))
        _check_keys(phases, PHASES, "phase")
        metrics = choose(_names(content.get("metrics")) or None)
        if MATCH in metrics:
            raise InputError("match favours models on siglip2, so it cannot compare rows.")
        submissions = _mapping(content.get("submissions"), "submissions")
        return ExperimentPlan(
            images,
            _names(content.get("exclude")),
            self.features,
            self._captions(content),
            self._extraction(),
            list(self.rows.values()),
            self.seeds,
            phases,
            metrics,
            [self._submission(name, _mapping(entry, name)) for name, entry in submissions.items()],
        )

    def _row(self, name: str, content: dict[str, Any]) -> Row:
        if content.keys() & {"ensemble", "model"} and len(content) > 1:
            raise InputError("A row with an ensemble or a model trains nothing, and takes no more.")
        if "model" in content:
            folder = self._model(content["model"])
            return Row(name, StoreNeed.of_model(folder), model=folder)
        if "ensemble" in content:
            if not (members := _names(content["ensemble"])):
                raise InputError("An ensemble needs the names of earlier rows.")
            _check_keys(members, self.rows, "earlier row")
            return Row(name, StoreNeed(), members=tuple(self.rows[member] for member in members))
        return self._trained_row(name, content)

    def _trained_row(self, name: str, own: dict[str, Any]) -> Row:
        keys = {**self.content, **own}
        settings = {
            **_mapping(self.content.get("settings"), "settings"),
            **_mapping(own.get("settings"), "settings"),
            **{key: value for key, value in own.items() if key not in _TRAINING_KEYS},
        }
        config, init = keys.get("config"), keys.get("init")
        parent = self.rows.get(str(init))
        if parent and parent.members:
            raise InputError(f"Training cannot start from the ensemble {parent.name!r}.")
        options = TrainingOptions(
            config if config is None or str(config) in PRESETS else self.folder / str(config),
            settings,
            init=parent.model if parent else init and self._model(init),
            glove=next(iter(self._paths(keys, "glove")), None),
            text=self._paths(keys, "text"),
            names=self._paths(keys, "names"),
        )
        chosen = options.chosen()
        if "seed" in chosen and len(self.seeds) > 1:
            raise InputError("The setting seed conflicts with the plan's seeds.")
        start = parent.need if parent else None
        if options.init and not parent:
            start = StoreNeed.of_model(options.init)
        self.architectures[name] = options.check(self.architectures.get(str(init)))
        trained_parent = parent if parent and parent.training else None
        return Row(name, self._need(chosen, start), options, trained_parent)

    def _need(self, chosen: Mapping[str, Any], start: StoreNeed | None) -> StoreNeed:
        """Return the views of a row with these settings, which starts from a model or from none."""
        views = convert("views", chosen.get("views") or (), tuple[str, ...])
        if start:
            return replace(start, views=tuple(dict.fromkeys(start.views + views)))
        views = views or tuple(
            FeatureStore(self.features).views if self.features else DEFAULT_VIEWS
        )
        primary = str(chosen.get("primary") or views[0])
        _check_keys([primary], views, "view")
        aligned = len(views) > 1 and str(chosen.get("encoder")).lower() == "amv"
        return StoreNeed(tuple(dict.fromkeys((primary, *views))), primary if aligned else None)

    def _model(self, name: object) -> Path:
        """Return the folder of a model beside the plan, or else of the model with this name."""
        beside = self.folder / str(name)
        [folder] = find_models(beside if beside.is_dir() else str(name))
        if not folder.exists():
            raise InputError(f"{name} is neither an earlier row nor a model.")
        ModelSpec.read(folder)
        return folder

    def _submission(self, name: str, content: Mapping[str, Any]) -> Submission:
        _check_keys(content, ("row", "captions", "split", *_COLUMN_KEYS), "key of a submission")
        _check_keys([row := str(content.get("row"))], self.rows, "row")
        if Path(name).name != name or not content.get("captions"):
            raise InputError(f"The submission {name} needs a name with no folder, and captions.")
        return Submission(name, self.rows[row], self._captions(content))

    def _captions(self, content: Mapping[str, Any]) -> CaptionFiles:
        given = {key: str(content[key]) for key in (*_COLUMN_KEYS, "split") if key in content}
        return CaptionFiles.of(self._paths(content, "captions"), **given)

    def _extraction(self) -> dict[str, Any]:
        content = _mapping(self.content.get("extraction"), "extraction")
        _check_keys(content, (*_EXTRACTION_TYPES, *PER_VIEW_KEYS), "key of extraction")
        converters: dict[str, Callable[[Any], Any]] = {
            "image_sizes": str,
            "grid_sizes": lambda cells: convert("grid_sizes", cells, int),
            "weights": lambda path: self._path(path, "weights"),
        }
        views = {view for row in self.rows.values() for view in row.need.views}
        for key, value in content.items():
            if key in PER_VIEW_KEYS:
                _check_keys(by_view := _mapping(value, key), sorted(views), "view of a row")
                content[key] = {view: converters[key](by_view[view]) for view in by_view}
            else:
                content[key] = convert(key, value, _EXTRACTION_TYPES[key])
        return content

    def _paths(self, content: Mapping[str, Any], key: str) -> list[Path]:
        return [self._path(name, key) for name in _listed(content.get(key))]

    def _path(self, name: object, key: str) -> Path:
        if not (path := self.folder / Path(str(name)).expanduser()).exists():
            raise InputError(f"{path}, which `{key}` names, does not exist.")
        return path


def _mapping(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise InputError(f"{what} must give values by name, as in `name: value`.")
    return {str(name): item for name, item in (value or {}).items()}


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _names(value: object) -> list[str]:
    return list(map(str, _listed(value)))


def _check_keys(given: Iterable[str], known: Iterable[str], kind: str) -> None:
    known = list(known)
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Choose from {known}."
            raise InputError(f"There is no {kind} {name!r}. {hint}")
