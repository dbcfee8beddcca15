"""Training views: mosaic, rotation, flips and scale, in one warp from each source image."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from jcpb_yolo.config import InputProfile
from jcpb_yolo.data.cache import ImageCache
from jcpb_yolo.data.ground import ground_windows, hide_unlabelled
from jcpb_yolo.data.objects import Example, Objects, joined, objects_in
from jcpb_yolo.data.pasting import mirrored, paste
from jcpb_yolo.data.photometric import build_transforms, jitter_colour
from jcpb_yolo.geometry import transform_boxes
from jcpb_yolo.imagery.channels import colour_of
from jcpb_yolo.imagery.opening import is_raster, open_scene
from jcpb_yolo.imagery.scenes import Scene
from jcpb_yolo.imagery.tiling import tile_windows
from jcpb_yolo.imagery.warping import squared
from jcpb_yolo.imagery.windows import Size, Window, clipped_window, scaled_size
from jcpb_yolo.labels.annotations import Sample
from jcpb_yolo.settings.values import Transforms
from jcpb_yolo.zoom.training import span_of
from jcpb_yolo.zoom.views import PADDING

_AS_IS_ZOOM = 0.4  # the share of `scale` that a view shown as it is still gets
_MOST_CACHED_PIXELS = 1 << 26  # a larger scene is read a window at a time


@dataclass
class Augmentation:
    """The run's keys of the same names."""

    degrees: float = 0.0
    translate: float = 0.0
    scale: float | Sequence[float] = 0.0  # ± gain, or (least, most)
    shear: float = 0.0
    fliplr: float = 0.0
    flipud: float = 0.0
    mosaic: float = 0.0
    mixup: float = 0.0
    copy_paste: float = 0.0
    copy_paste_mode: str = "flip"
    hsv_h: float = 0.0
    hsv_s: float = 0.0
    hsv_v: float = 0.0
    bgr: float = 0.0
    augmentations: Transforms = field(default_factory=list)
    upright: float = 0.0
    as_is: float = 0.0

    @property
    def zooms(self) -> tuple[float, float]:
        least, most = self.scale if isinstance(self.scale, Sequence) else (1 - self.scale, 1 + self.scale)
        return least, most

    def for_view(self, has_mosaic_ended: bool, rng: np.random.Generator) -> "Augmentation":
        """The limits of one view's pose. Views that keep their up teach what is tied to the image's axes."""
        if has_mosaic_ended and self.as_is and rng.random() < self.as_is:
            zooms = tuple(1 + _AS_IS_ZOOM * (zoom - 1) for zoom in self.zooms)
            return replace(self, degrees=0.0, flipud=0.0, fliplr=0.0, scale=zooms)
        if self.upright and rng.random() < self.upright:
            return replace(self, degrees=0.0, flipud=0.0)
        return self


ViewKey = tuple[int, int, bool]  # epoch, index, and whether it may be a mosaic or a mix


class TrainingViews:
    """One view per image, or per tile of a scene. A view depends on (seed, epoch, index) alone, so runs repeat."""

    def __init__(
        self,
        samples: list[Sample],
        imgsz: int,
        profile: InputProfile,
        augmentation: Augmentation,
        overlap: float = 0.2,
        seed: int = 0,
        cache_bytes: float = 0,
        has_workers: bool = False,
    ) -> None:
        self.samples = samples
        self.imgsz = imgsz
        self.profile = profile
        self.settings = augmentation
        self.seed = seed
        self._transforms = build_transforms(augmentation.augmentations)
        self._spans = [span_of(sample, profile) for sample in samples]
        self._windows = [_windows(sample, span, overlap) for sample, span in zip(samples, self._spans, strict=True)]
        self._spots = [(index, window) for index, windows in enumerate(self._windows) for window in windows]
        held = (index for index in range(len(samples)) if not self._is_windowed(index))
        shapes = {index: (*self._kept_size(index)[::-1], profile.scaling.channels) for index in held}
        self._cache = ImageCache(shapes, cache_bytes, has_workers)

    def __len__(self) -> int:
        return len(self._spots)

    def unposed_boxes(self) -> np.ndarray:
        """Every object (N, 5) at the size that the network usually sees it."""
        matrices = (np.diag([*self._base_gain(index), 1]) for index in range(len(self.samples)))
        return np.concatenate([transform_boxes(s.boxes, m) for s, m in zip(self.samples, matrices, strict=True)])

    def __getitem__(self, key: ViewKey) -> Example:
        epoch, index, may_mix = key
        settings = self.settings
        rng = np.random.default_rng([self.seed, epoch, index])
        pose = settings.for_view(not may_mix, rng)
        image, objects = self._compose(index, may_mix and rng.random() < settings.mosaic, pose, rng)
        if may_mix and settings.copy_paste:
            donor = mirrored(image, objects) if settings.copy_paste_mode == "flip" else self._any_view(pose, rng)
            objects = paste(image, objects, *donor, settings.copy_paste, rng)
        if may_mix and rng.random() < settings.mixup:
            other, more = self._any_view(pose, rng)
            share = rng.beta(32, 32)
            image = cv2.addWeighted(image, share, other, 1 - share, 0)
            objects = joined([objects, more])
        colour = self._recoloured(colour_of(image), rng)
        image = np.dstack([colour, image[..., 3:]]) if self.profile.scaling.is_multiband else colour
        return Example(image, objects, str(self.samples[self._spots[index][0]].image))

    def _any_view(self, pose: Augmentation, rng: np.random.Generator) -> tuple[np.ndarray, Objects]:
        return self._compose(int(rng.integers(len(self))), rng.random() < self.settings.mosaic, pose, rng)

    def _recoloured(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        settings = self.settings
        if self._transforms:
            self._transforms.set_random_seed(int(rng.integers(1 << 31)))
            image = self._transforms(image=cv2.cvtColor(image, cv2.COLOR_BGR2RGB))["image"]
            image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
        image = jitter_colour(image, (settings.hsv_h, settings.hsv_s, settings.hsv_v), rng)
        return image[..., ::-1] if rng.random() < settings.bgr else image

    def _compose(
        self, index: int, mosaic: bool, pose: Augmentation, rng: np.random.Generator
    ) -> tuple[np.ndarray, Objects]:
        side = self.imgsz
        spot = self._spots[index]
        canvas = np.empty((side, side, self.profile.scaling.channels), np.uint8)
        if not mosaic:
            return canvas, self._paint(canvas, (0, 0, side, side), *spot, pose, rng)
        x, y = rng.integers(side // 4, side - side // 4, 2).tolist()
        cells = [(0, 0, x, y), (x, 0, side, y), (0, y, x, side), (x, y, side, side)]
        own = self._windows[spot[0]]
        # A scene with enough tiles supplies the whole mosaic, which spares decoding three more.
        partners = [(spot[0], own[i]) for i in rng.integers(len(own), size=3)]
        if len(own) < 4:
            partners = [self._spots[i] for i in rng.integers(len(self), size=3)]
        spots = [spot, *partners]
        return canvas, joined(
            [self._paint(canvas, cells[c], *spots[i], pose, rng) for i, c in enumerate(rng.permutation(4))]
        )

    def _paint(
        self,
        canvas: np.ndarray,
        cell: Window,
        index: int,
        window: Window,
        settings: Augmentation,
        rng: np.random.Generator,
    ) -> Objects:
        """Fill `cell` with a randomly posed part of `window`. Each cell of a mosaic gets its own pose."""
        sample = self.samples[index]
        if sample.is_mostly_upright:  # the network must not be able to tell the labels' axes
            settings = replace(settings, degrees=self.settings.degrees)
        gain = self._base_gain(index) * max(rng.uniform(*settings.zooms), 0.05)
        angle = math.radians(rng.uniform(-settings.degrees, settings.degrees))
        shear_x, shear_y = np.tan(np.radians(rng.uniform(-settings.shear, settings.shear, 2)))
        flips = np.where(rng.random(2) < (settings.fliplr, settings.flipud), -1, 1)
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        linear = np.array([[1, shear_x], [shear_y, 1]]) @ turn * flips * gain

        start, stop, cell_start, cell_stop = (np.array(p, float) for p in (window[:2], window[2:], cell[:2], cell[2:]))
        slack = np.maximum(stop - start - (cell_stop - cell_start) / gain, 0) / 2  # how far the cell can roam inside
        focus = (start + stop) / 2 + rng.uniform(-1, 1, 2) * slack * (cell != (0, 0, self.imgsz, self.imgsz))
        centre = (cell_start + cell_stop) / 2 + rng.uniform(-1, 1, 2) * settings.translate * (cell_stop - cell_start)
        matrix = np.column_stack([linear, centre - linear @ focus])

        back = np.linalg.inv(linear)
        reach = np.abs(back) @ (cell_stop - cell_start) / 2 + 2 / gain
        middle = back @ ((cell_start + cell_stop) / 2 - matrix[:, 2])
        pixels, origin, step = self._pixels(index, middle - reach, middle + reach)
        # From pixel indices to cell indices; an index is half a pixel short of its centre.
        warp = np.column_stack([linear * step, linear @ (origin + step / 2) + matrix[:, 2] - cell_start - 0.5])
        x0, y0, x1, y1 = cell
        cv2.warpAffine(pixels, warp, (x1 - x0, y1 - y0), canvas[y0:y1, x0:x1], borderValue=(PADDING,) * 4)
        if sample.ground is not None:
            hide_unlabelled(canvas[y0:y1, x0:x1], sample.ground, matrix - np.outer(cell_start, (0, 0, 1)))
        return objects_in(sample, matrix, cell, self.profile.has_front)

    def _base_gain(self, index: int) -> np.ndarray:
        """Input pixels per source pixel, along x and y."""
        if not (self.profile.keep_ratio or self.profile.tiled or len(self._windows[index]) > 1):
            return self.imgsz / np.array(self.samples[index].size)
        return np.full(2, self.imgsz / self._spans[index])

    def _pixels(self, index: int, start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pixels that cover `start` to `stop`, their origin, and the source pixels that each spans."""
        sample = self.samples[index]
        if self._is_windowed(index):
            x0, y0, x1, y1 = clipped_window(start, stop, sample.size)
            with self._opened(sample) as scene:
                pixels = scene.read((x0, y0, x1, y1), scaled_size((x1 - x0, y1 - y0), self._kept_gain(index)))
            return pixels, np.array([x0, y0]), np.divide((x1 - x0, y1 - y0), pixels.shape[1::-1])

        pixels = self._cache.get(index, self._decoded)
        step = np.divide(sample.size, pixels.shape[1::-1])
        x0, y0, x1, y1 = clipped_window(start / step - 2, stop / step + 2, pixels.shape[1::-1])
        # Copied row by row, the part reaches the CPU's cache far sooner than a slanting warp would fetch it.
        return pixels[y0:y1, x0:x1].copy(), step * (x0, y0), step

    def _decoded(self, index: int) -> np.ndarray:
        with self._opened(self.samples[index]) as scene:
            return scene.read(size=self._kept_size(index))

    @contextmanager
    def _opened(self, sample: Sample) -> Iterator[Scene]:
        """A sample of another size than its image is in square ground pixels."""
        with open_scene(sample.image, self.profile.scaling) as scene:
            yield scene if scene.size == sample.size else squared(scene, self.profile.scaling.antialias)

    def _kept_gain(self, index: int) -> float:
        return min(1.5 * self._base_gain(index).max(), 1)  # enough detail for the usual largest zoom

    def _kept_size(self, index: int) -> Size:
        return scaled_size(self.samples[index].size, self._kept_gain(index))

    def _is_windowed(self, index: int) -> bool:
        sample = self.samples[index]
        is_large_raster = max(sample.size) > 4 * self._spans[index] and is_raster(sample.image)
        return is_large_raster or math.prod(self._kept_size(index)) > _MOST_CACHED_PIXELS


def _windows(sample: Sample, span: int, overlap: float) -> list[Window]:
    if sample.ground is not None:
        return ground_windows(sample.ground, span, overlap)
    return tile_windows(sample.size, span, overlap) if span < max(sample.size) else [(0, 0, *sample.size)]
