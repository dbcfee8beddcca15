import cv2
import numpy as np
import pytest

from jcpb_yolo.commands.convert import convert
from jcpb_yolo.errors import InputError


@pytest.mark.parametrize("data", ["ships", "ships/data.yaml", "yamls/ships.yaml"])
@pytest.mark.parametrize("out", ["ships/copy", "ships/images/train/copy"])
def test_a_copy_is_never_written_inside_a_dataset_that_a_yaml_describes(tmp_path, data, out):
    for folder in ("ships/images/train", "ships/labels/train", "yamls"):
        (tmp_path / folder).mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "ships/images/train/a.png"), np.zeros((64, 64, 3), np.uint8))
    (tmp_path / "ships/labels/train/a.txt").write_text("0 .1 .1 .5 .1 .5 .5 .1 .5\n")
    (tmp_path / "ships/data.yaml").write_text("train: images/train\nnames: [ship]\n")
    (tmp_path / "yamls/ships.yaml").write_text("path: ../ships\ntrain: images/train\nnames: [ship]\n")
    with pytest.raises(InputError, match="inside the dataset"):
        convert(str(tmp_path / data), "dota", str(tmp_path / out))
    assert not (tmp_path / out).exists()
