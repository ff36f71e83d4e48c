import json

import pytest

from caption.saving.architectures import ARCHITECTURES
from caption.training.presets import PRESETS, choose_preset
from caption.training.settings import Settings, read_config
from multiview_core.errors import InputError


def test_the_paper_preset_is_the_papers():
    flat = Settings.of(PRESETS["paper"]).flat()
    expected = {"width": 512, "heads": 8, "encoder_blocks": 6, "decoder_blocks": 6, "dropout": 0.1}
    expected |= {"max_length": 16, "max_regions": 100, "min_count": 5, "glove_words_only": True}
    expected |= {"batch_size": 10, "epochs": 15, "self_critical_epochs": 10}
    assert {name: flat[name] for name in expected} == expected


def test_the_papers_learning_rates():
    config = Settings.of(PRESETS["paper"]).training
    expected = [1e-4, 2e-4] + [3e-4] * 4 + [1.5e-4] * 3 + [0.75e-4] * 3 + [0.375e-4] * 3
    for offset in (0, 6):
        assert [config.rate(7 * t + offset, 7) for t in range(15)] == pytest.approx(expected)


@pytest.mark.parametrize("preset", PRESETS)
def test_resolved_settings_read_back_as_themselves(preset):
    settings = Settings.of(PRESETS[preset] | {"views": "a, b"})
    assert settings.inputs.views == ("a", "b")
    assert Settings.of(json.loads(json.dumps(settings.flat()))) == settings


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.yaml", "preset: tiny\nlearning_rate: 1e-3\nviews: [a, b]\nbox_geometry: yes\n"),
        ("c.toml", 'preset="tiny"\nlearning_rate=1e-3\nviews=["a","b"]\nbox_geometry=true\n'),
        ("c.json", '{"preset":"tiny","learning_rate":1e-3,"views":"a,b","box_geometry":true}'),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_config_files(tmp_path, name, text, encoding):
    (tmp_path / name).write_text(text, encoding, newline="\r\n")
    preset, values = read_config(tmp_path / name)
    settings = Settings.of(values)
    assert (preset, settings.training.learning_rate) == ("tiny", 1e-3)
    assert settings.inputs.views == ("a", "b") and settings.model.box_geometry is True


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"epoch": 3}, "Did you mean epochs"),
        ({"epochs": "2.5"}, "whole number"),
        ({"learning_rate": "0,001"}, "must be a number"),
        ({"learning_rate": "nan"}, "at least 0"),
        ({"dropout": 1}, "below 1"),
        ({"encoder": "both"}, "one of auto, single"),
        ({"architecture": "ric"}, "Choose transformer, ric-stl"),
        ({"architecture": "ric-stl", "filter_form": "product"}, "architecture=ric-daf or ric-vae"),
        ({"architecture": "ric-vae", "beta": -1}, "at least 0"),
        ({"width": 30}, "multiple of heads"),
        ({"baseline": "mean", "samples": 1}, "at least 2"),
    ],
)
def test_bad_settings_are_named(values, message):
    with pytest.raises(InputError, match=message):
        Settings.of(values)


def test_the_preset_follows_the_data_and_the_device():
    cases = [(40, True), (6000, False), (113_000, False), (113_000, True)]
    for name, expected in [
        ("transformer", ["tiny", "small", "small", "paper"]),
        ("ric-vae", ["ric-tiny", *["ric-vae"] * 3]),
    ]:
        architecture = Settings.of({"architecture": name}).model
        assert [choose_preset(architecture, *case)[0] for case in cases] == expected


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_preset_serves_every_architecture(architecture):
    for name, preset in PRESETS.items():
        flat = Settings.over(name, {"architecture": architecture}).flat()
        assert flat["architecture"] == architecture
        assert all(
            flat[key] == preset[key] for key in flat.keys() & preset.keys() - {"architecture"}
        )
