from dataclasses import dataclass

import pytest

from caption.models.transformer import TransformerConfig
from caption.saving import architectures
from caption.saving.architectures import PLUGIN_GROUP, find_architecture
from multiview_core.errors import InputError


@dataclass(frozen=True)
class Narrow(TransformerConfig):
    width: int = 64


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    entries = {
        "narrow": f"{__name__}:Narrow",
        "transformer": f"{__name__}:Narrow",
        "broken": "no_such_module:Narrow",
        "function": "json:loads",
    }
    (folder := tmp_path / "plugin-1.dist-info").mkdir()
    lines = [f"[{PLUGIN_GROUP}]", *(f"{name} = {value}" for name, value in entries.items())]
    (folder / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(architectures, "ARCHITECTURES", dict(architectures.ARCHITECTURES))


def test_a_plugin_is_found_by_name_and_replaces_no_built_in_architecture():
    assert find_architecture("narrow") is Narrow
    assert find_architecture("transformer") is TransformerConfig


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent", "narrow, or install the plug-in that has the entry point 'absent'"),
        (f"{__name__}:Narrow", "There is no architecture"),
        ("broken", "'broken' .* No module named 'no_such_module'"),
        ("function", "subclass of Architecture"),
    ],
)
def test_any_other_name_is_refused_with_its_cause(name, cause):
    with pytest.raises(InputError, match=cause):
        find_architecture(name)
