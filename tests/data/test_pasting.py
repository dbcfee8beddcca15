import numpy as np
import pytest

from jcpb_yolo.config import InputProfile
from jcpb_yolo.data.augment import Augmentation, TrainingViews
from tests.helpers import painted, put, sample_of, true_iou


@pytest.mark.parametrize("mode", ["flip", "mixup"])
def test_copies_are_labelled_where_they_lie_and_cover_nothing(mode):
    boxes = [[30, 30, 30, 10, 0.4], [50, 100, 24, 12, -1.0], [170, 180, 36, 9, 1.2], [128, 220, 30, 10, 0]]
    sample = sample_of(boxes, [0, 1, 2, 3], size=(256, 256), image=put("a.png", painted((256, 256), boxes)))

    def views(share):
        augmentation = Augmentation(degrees=180 * (mode == "mixup"), copy_paste=share, copy_paste_mode=mode)
        return TrainingViews([sample], 256, InputProfile(has_front=(True,) * 4), augmentation)

    added = 0
    for epoch in range(8):
        image, objects, _ = views(1.0)[epoch, 0, True]
        plain = views(0.0)[epoch, 0, True].objects
        added += len(objects.boxes) - len(plain.boxes)
        labelled = painted((256, 256), [*objects.boxes, *objects.ignored]).any(-1)
        bright = image.min(-1) > 160
        assert (labelled & bright).sum() / (labelled | bright).sum() > 0.88
        assert all(true_iou(a, b) == 0 for i, a in enumerate(objects.boxes) for b in objects.boxes[:i])
        across = np.sin(4 * (np.arctan2(objects.headings[:, 1], objects.headings[:, 0]) - objects.boxes[:, 4]))
        assert np.abs(across).max() < 1e-3
        assert len(views(1.0)[epoch, 0, False].objects.boxes) <= 4
    assert added == 8 * 3 if mode == "flip" else added > 12
