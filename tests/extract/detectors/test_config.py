import pytest

pytest.importorskip("detectron2")

from detectron2.config import get_cfg

from extract.detectors.config import as_json, make_config, read_config, zoo_configs
from multiview_core.errors import InputError


def test_the_zoos_configs_read_as_detectron2_reads_them():
    paths = [path for name, path in zoo_configs().items() if name.startswith(("COCO-", "Misc"))]
    assert any("retinanet" in path.name for path in paths)
    for path in paths:
        stock = get_cfg()
        stock.merge_from_file(str(path))
        assert as_json(read_config(path)) == as_json(stock), path


def test_a_dump_from_a_later_detectron2_is_read(tmp_path):
    config = read_config(zoo_configs()["COCO-Detection/retinanet_R_50_FPN_1x"])
    later = config.clone()
    later.SOLVER.BASE_LR_END, later.MODEL.ROI_BOX_HEAD.USE_FED_LOSS = 0.0, False
    later.MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE = False
    (tmp_path / "config.yaml").write_text(later.dump())
    assert as_json(read_config(tmp_path / "config.yaml")) == as_json(config)


def test_a_base_may_be_a_zoo_name(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("_BASE_: Base-RCNN-FPN.yaml\nMODEL: {PIXEL_STD: !!python/tuple [2, 2, 2]}")
    model = read_config(path).MODEL
    assert (model.ROI_HEADS.NAME, model.PIXEL_STD) == ("StandardROIHeads", [2, 2, 2])


@pytest.mark.parametrize(
    "value",
    ["!!python/object/apply:eval [\"open('{}', 'w')\"]", "!!python/object/apply:os.mkdir ['{}']"],
)
def test_code_in_a_config_is_not_run(tmp_path, value):
    (tmp_path / "c.yaml").write_text(f"MODEL:\n  WEIGHTS: {value.format(tmp_path / 'ran')}")
    with pytest.raises(InputError, match="never run"):
        read_config(tmp_path / "c.yaml")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no sections"),
        ("name: yolo", "no MODEL"),
        ("MODEL: [", "not valid YAML"),
        ("MODEL:\n  RESNETS:\n    DEPTH:", "DEPTH is empty"),
        ("MODEL: &a {A: *a}", "100 levels"),
        ("_BASE_: c.yaml", "its own _BASE_"),
        ("_BASE_: gone.yaml", "Cannot read .*gone.yaml"),
        ("MODEL: {RESNETS: {STRIDE_IN_1x1: false}}", "no key MODEL.RESNETS.STRIDE_IN_1x1"),
        ("MODEL: {ROI_BOX_HEAD: {USE_SIGMOID_CE: true}}", "no key .*USE_SIGMOID_CE"),
        ("{MODEL: {MASK_ON: false}, INPUT: {FORMATS: RGB}}", "no key INPUT.FORMATS"),
        ("VERSION: 1", "version 1"),
        ("MODEL: {RESNETS: {DEPTH: deep}}", "DEPTH takes a value such as 50"),
    ],
)
def test_bad_configs_are_explained(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_config(tmp_path / "c.yaml")


def test_values_are_read_as_people_type_them():
    typed = {"SOLVER.BASE_LR": "1", "INPUT.MIN_SIZE_TRAIN": "320", "SOLVER.AMP.ENABLED": "true"}
    assert [as_json(make_config(typed, "--set"))[key] for key in typed] == [1.0, [320], True]
