"""`jcpb demo`: the whole job on generated scenes, small enough for two CPU cores."""

from pathlib import Path

import numpy as np

from jcpb_yolo.data.synthetic import generate_scene, write_dataset
from jcpb_yolo.files import claim_folder
from jcpb_yolo.imagery.pictures import write_image
from jcpb_yolo.runtime import LOGGER

_SIDE = 160


def demo(epochs: int = 24, images: int = 320, project: str = "runs/obb", name: str = "demo") -> Path:
    """Train, validate, export ONNX, and predict a scene larger than any trained on. Returns the run's folder."""
    from jcpb_yolo import YOLO

    folder = claim_folder(Path(project, name))
    data = write_dataset(folder / "data", {"train": images, "val": max(images // 10, 1)}, _SIDE)
    write_image(folder / "scene.png", generate_scene(5 * _SIDE, np.random.default_rng(1), tries=120)[0])

    model = YOLO("jcpb-n.yaml")
    metrics = model.train(
        data=data,
        imgsz=_SIDE,
        epochs=epochs,
        warmup_epochs=2,
        close_mosaic=epochs // 4,
        scale=0.25,
        val=False,
        project=folder,
        name="train",
    )
    exported = model.export(format="onnx")
    YOLO(exported).predict(folder / "scene.png", overlap=0.5, save=True, project=folder, name="predict")
    LOGGER.info(
        f"\nAP50 {metrics.box.map50:.3f}, AP75 {metrics.box.map75:.3f}, mean angle error {metrics.angle_error:.1f}°\n"
        f"Picture  {folder / 'predict/scene.jpg'}\nReport   {folder / 'train/report.html'}\nONNX     {exported}"
    )
    return folder
