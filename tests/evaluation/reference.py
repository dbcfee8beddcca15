"""A plain scorer on shapely, written from the DOTA and VOC protocol, that shares no code with ours."""

import numpy as np
import shapely


def voc_ap(detections, truths, thresholds, eleven_points):
    """AP at each threshold. `detections` are (image, score, corners); `truths` maps images to (corners, difficult)s."""
    shapes = {image: [shapely.Polygon(corners) for corners, _ in own] for image, own in truths.items()}
    bounds = {image: shapely.bounds(own).reshape(-1, 4) for image, own in shapes.items()}
    closest = []
    for image, _, corners in sorted(detections, key=lambda detection: -detection[1]):
        shape = shapely.Polygon(corners)
        x0, y0, x1, y1 = shape.bounds
        own, best, best_iou = bounds[image], None, 0
        for index in np.flatnonzero((own[:, 0] < x1) & (own[:, 2] > x0) & (own[:, 1] < y1) & (own[:, 3] > y0)):
            truth = shapes[image][index]
            shared = shapely.intersection(shape, truth, grid_size=1e-9).area
            if (iou := shared / (shape.area + truth.area - shared)) > best_iou:
                best, best_iou = index, iou
        closest.append((image, best, best_iou))
    return [average_precision(closest, truths, threshold, eleven_points) for threshold in thresholds]


def average_precision(closest, truths, threshold, eleven_points):
    taken, verdicts = set(), []
    for image, best, best_iou in closest:
        if best_iou <= threshold:
            verdicts.append(False)
        elif not truths[image][best][1]:
            verdicts.append((image, best) not in taken)
            taken.add((image, best))
    total = sum(not difficult for own in truths.values() for _, difficult in own)
    recall = np.cumsum(verdicts) / total
    precision = np.cumsum(verdicts) / np.arange(1, len(verdicts) + 1)
    if eleven_points:
        return np.mean([precision[recall >= level].max(initial=0) for level in np.arange(0, 1.1, 0.1)])
    area = best_so_far = 0
    for is_right, value in zip(verdicts[::-1], precision[::-1], strict=True):
        best_so_far = max(best_so_far, value)
        area += is_right * best_so_far / total
    return area
