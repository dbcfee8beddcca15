"""`jcpb split`: scenes cut into tile files."""

from pathlib import Path

import numpy as np
from tqdm import tqdm

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.data.objects import LEAST_VISIBLE
from jcpb_yolo.geometry import box_corners, crop_boxes
from jcpb_yolo.geometry.headings import front_first
from jcpb_yolo.imagery.opening import decode_image, image_bands, may_be_mapped
from jcpb_yolo.imagery.pictures import write_image
from jcpb_yolo.imagery.tiling import STANDARD_TILE, overlap_pixels, tile_name, tile_windows
from jcpb_yolo.imagery.windows import Window
from jcpb_yolo.labels.annotations import SLIVER, Sample
from jcpb_yolo.labels.dataset import load_dataset
from jcpb_yolo.labels.writing import DatasetWriter
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings.resolving import checked


def split(data: str, out: str, tile: int = STANDARD_TILE, overlap: float = 200, to: str = "dota") -> Path:
    """Write tiles named `scene__1024__x___y` into the new folder `out`, and return its YAML.

    Pixels are kept as they are: rasters and maps become GeoTIFFs, and other pictures PNG.
    """
    overlap_pixels(checked("overlap", overlap), checked("tile", tile))
    dataset = load_dataset(data)
    writer = DatasetWriter(dataset, to, out)
    count = 0
    for name, samples in dataset.splits.items():
        scenes = tqdm(list(zip(samples, writer.image_paths(name), strict=True)), desc=name, disable=None)
        tiles = [part for sample, path in scenes for part in _cut(sample, path, tile, overlap)]
        if writer.format == "yolo":  # it can't mark a sliver, and as a target one would teach the wrong thing
            tiles = [part.keep(part.difficult != SLIVER) for part in tiles]
        writer.write_labels(name, tiles)
        count += len(tiles)
    description = writer.write_description()
    LOGGER.info(f"Wrote {count} tiles: data={description}")
    return description


def _cut(sample: Sample, path: Path, tile: int, overlap: float) -> list[Sample]:
    suffix = ".tif" if may_be_mapped(sample.image) else ".png"
    windows = tile_windows(sample.size, tile, overlap)
    files = {window: path.with_name(tile_name(path.stem, tile, window) + suffix) for window in windows}
    if suffix == ".tif":
        from jcpb_yolo.imagery.rasters import RasterScene

        with RasterScene(sample.image, PixelMapping(image_bands(sample.image).every)) as scene:
            for window, file in files.items():
                scene.copy_window(window, file)
    else:
        pixels = decode_image(sample.image)
        for (x0, y0, x1, y1), file in files.items():
            write_image(file, pixels[y0:y1, x0:x1])
    return [_labels_in(sample, window, file) for window, file in files.items()]


def _labels_in(sample: Sample, window: Window, file: Path) -> Sample:
    boxes, visible = crop_boxes(sample.boxes, window)
    cut = front_first(box_corners(boxes), sample.fronts)
    corners = np.where(visible[:, None, None] < 1, cut, sample.corners) - window[:2]
    difficult = np.where(visible < LEAST_VISIBLE, SLIVER, sample.difficult)
    size = window[2] - window[0], window[3] - window[1]
    return Sample(file, size, corners, sample.classes, difficult, upright=sample.upright).keep(visible > 0)
