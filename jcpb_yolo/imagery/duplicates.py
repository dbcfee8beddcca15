"""Finding the same picture under two names, also after resizing or recompression."""

from collections import defaultdict
from pathlib import Path

import numpy as np

THUMBNAIL_SIDE = 32
_HASH_TABLES, _HASH_BITS = 16, 14  # a pair at the least correlation shares a hash 999 times in 1,000
_LEAST_CORRELATION = 0.98


def find_duplicates(thumbnails: dict[Path, np.ndarray]) -> list[tuple[Path, Path]]:
    """(earlier, later) pairs among grey thumbnails. Random-projection hashes pick the few pairs worth comparing."""
    # Differences between neighbours: brightness alone would make all dark seas, or all shorelines, look alike.
    vectors = {}
    for path, thumbnail in thumbnails.items():
        values = thumbnail.astype(np.float32)
        vector = np.concatenate([np.diff(values, axis=0).ravel(), np.diff(values, axis=1).ravel()])
        if length := np.linalg.norm(vector):  # blank tiles are not copies of each other
            vectors[path] = vector / length
    dimensions = 2 * THUMBNAIL_SIDE * (THUMBNAIL_SIDE - 1)
    planes = np.random.default_rng(0).normal(size=(_HASH_TABLES, _HASH_BITS, dimensions)).astype(np.float32)
    buckets: dict[tuple[int, bytes], list[Path]] = defaultdict(list)
    pairs = []
    for path, vector in vectors.items():
        keys = [(table, bits.tobytes()) for table, bits in enumerate(planes @ vector > 0)]
        earlier = (other for key in keys for other in buckets[key])
        if twin := next((other for other in earlier if vectors[other] @ vector > _LEAST_CORRELATION), None):
            pairs.append((twin, path))
            continue
        for key in keys:
            buckets[key].append(path)
    return pairs
