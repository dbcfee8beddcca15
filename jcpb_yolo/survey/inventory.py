"""From each raster's findings to the survey's objects: twins are removed, and visits compared."""

from collections import defaultdict
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import shapely

from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.measures import Measures
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.survey.findings import Findings, Spool
from jcpb_yolo.survey.likeness import look_the_same
from jcpb_yolo.survey.pairing import MOST_SHIFT, pair_up
from jcpb_yolo.survey.rasters import MappedRaster, OpenRasters
from jcpb_yolo.survey.sites import Neighbourhood

_FEWEST_DISPUTED = 3
_MOST_DISPUTED = 0.1  # of the objects on shared ground
_MOST_COARSER = 1.6  # than the raster that an object was found on; past that, it must be large
_LARGE = 24  # px long
_INNER = 0.8  # of a box: the part that must have been seen


class Sighting(IntEnum):
    """What another raster, or visit, says of an object."""

    UNSEEN = 0
    ABSENT = 1
    THERE = 2


class Objects(NamedTuple):
    """Those that one raster adds to the survey."""

    raster: MappedRaster
    findings: Findings
    kept: np.ndarray  # indices
    earlier: np.ndarray  # for each of those, the sighting of the latest earlier visit that has one
    later: np.ndarray

    @property
    def is_new(self) -> np.ndarray:
        return self.earlier == Sighting.ABSENT

    @property
    def is_gone(self) -> np.ndarray:
        return self.later == Sighting.ABSENT

    @property
    def changes(self) -> np.ndarray:
        is_there = (self.earlier == Sighting.THERE) | (self.later == Sighting.THERE)
        kinds = [self.is_new & self.is_gone, self.is_new, self.is_gone, is_there]
        return np.select(kinds, ["new and gone", "new", "gone", "unchanged"], "not seen")


@dataclass
class Dispute:
    """Of the objects on ground that several rasters of one visit show, how many another raster lacks."""

    shared: int = 0
    lacking: int = 0
    example: str = ""

    @property
    def is_serious(self) -> bool:
        return self.lacking >= _FEWEST_DISPUTED and self.lacking > _MOST_DISPUTED * self.shared

    def __str__(self) -> str:
        return f"{self.example}: {self.lacking} of {self.shared} objects on shared ground are missing from one"


class Inventory:
    """Each raster is compared with its neighbours alone, so memory doesn't grow with the survey."""

    def __init__(
        self, everywhere: Neighbourhood, scenes: OpenRasters, spool: Spool, joins: bool, is_time_stated: bool
    ) -> None:
        self._everywhere = everywhere
        self._scenes = scenes
        self._spool = spool
        self._joins = joins
        self._is_time_stated = is_time_stated
        self._order = {raster: index for index, raster in enumerate(everywhere.rasters)}
        self._disputed = Dispute()

    def objects_of(self, raster: MappedRaster) -> Objects:
        found = self._spool.get(raster.name)
        is_kept = found.is_listed.copy()
        by_visit = defaultdict(list)
        for other in self._everywhere.around(raster, MOST_SHIFT):
            if other.name in self._spool and is_kept.any():
                by_visit[other.visit].append(other)
        if (neighbours := by_visit.pop(raster.visit, [])) and self._joins:
            for other in neighbours:
                is_kept &= ~self._are_the_others(raster, other)
            self._check_agreement(raster, neighbours)
        earlier = sorted((visit for visit in by_visit if visit < raster.visit), reverse=True)
        later = sorted(visit for visit in by_visit if visit > raster.visit)
        kept = np.flatnonzero(is_kept)
        before = self._first_sightings(raster, [by_visit[visit] for visit in earlier])
        after = self._first_sightings(raster, [by_visit[visit] for visit in later])
        return Objects(raster, found, kept, before[kept], after[kept])

    def conclude(self) -> None:
        """After the last raster."""
        self._refuse_if_serious(self._disputed)
        if self._disputed.lacking:
            LOGGER.warning(f"Overlapping rasters differ a little, such as {self._disputed}. Each counts once.")

    def _pairs(self, raster: MappedRaster, other: MappedRaster) -> np.ndarray:
        """Always worked out in one direction, so that both rasters get the same answer."""
        if self._order[other] < self._order[raster]:
            return self._pairs(other, raster)[::-1]
        return pair_up(self._spool.get(raster.name), self._spool.get(other.name), max(raster.gsd, other.gsd))

    def _are_the_others(self, raster: MappedRaster, other: MappedRaster) -> np.ndarray:
        """Which of a raster's boxes another of its visit answers for."""
        found = self._spool.get(raster.name)
        theirs = self._spool.get(other.name)
        i, j = self._pairs(raster, other)
        outranked = np.zeros(len(found.scores), bool)
        ranks = zip(self._ranks(raster, i), self._ranks(other, j), strict=True)
        loses = np.array([own < rival for own, rival in ranks], bool)
        outranked[i[loses & theirs.is_listed[j]]] = True
        # A box from borrowed pixels stands only if the lender saw nothing there, or agrees that it lies on the border.
        is_lent = ~found.is_own & shapely.contains_xy(theirs.ground, *found.centres.T)
        is_lent[i[~theirs.is_own[j]]] = False
        return outranked | is_lent

    def _ranks(self, raster: MappedRaster, indices: np.ndarray) -> list[tuple[float, ...]]:
        found = self._spool.get(raster.name)
        fineness = -float(f"{raster.gsd:.2g}")
        pairs = zip(found.is_own[indices].tolist(), found.scores[indices].tolist(), strict=True)
        return [(is_own, fineness, score, -self._order[raster]) for is_own, score in pairs]

    def _sightings(self, raster: MappedRaster, others: list[MappedRaster]) -> np.ndarray:
        """What `others` together say of each of the raster's boxes."""
        found = self._spool.get(raster.name)
        centres = found.centres[:, None]
        points = np.concatenate([centres, centres + _INNER * (found.outlines - centres)], 1)
        is_seen = np.zeros(points.shape[:2], bool)
        is_there = np.zeros(len(points), bool)
        for other in others:
            is_on_ground = shapely.intersects_xy(self._spool.get(other.name).ground, points[..., 0], points[..., 1])
            if other.gsd > _MOST_COARSER * raster.gsd:
                is_on_ground[Measures.of(found.outlines).length < _LARGE * other.gsd] = False
            is_seen |= is_on_ground
            is_there[self._pairs(raster, other)[0]] = True
        for index in np.flatnonzero(found.is_listed & is_seen.all(1) & ~is_there):
            showing = (other for other in others if shapely.intersects_xy(other.footprint, *centres[index, 0]))
            is_there[index] = any(look_the_same(found.outlines[index], raster, own, self._scenes) for own in showing)
        return np.select([is_there, is_seen.all(1)], [Sighting.THERE, Sighting.ABSENT], Sighting.UNSEEN)

    def _first_sightings(self, raster: MappedRaster, visits: list[list[MappedRaster]]) -> np.ndarray:
        sightings = np.full(len(self._spool.get(raster.name).scores), Sighting.UNSEEN)
        for others in visits:
            if (sightings == Sighting.UNSEEN).any():
                sightings = np.where(sightings == Sighting.UNSEEN, self._sightings(raster, others), sightings)
        return sightings

    def _check_agreement(self, raster: MappedRaster, neighbours: list[MappedRaster]) -> None:
        if self._is_time_stated:
            return
        found = self._spool.get(raster.name)
        for other in neighbours:
            if not shapely.intersects_xy(self._spool.get(other.name).ground, *found.centres[found.is_own].T).any():
                continue
            sightings = self._sightings(raster, [other])[found.is_listed & found.is_own]
            lacking = int((sightings == Sighting.ABSENT).sum())
            dispute = Dispute(int((sightings != Sighting.UNSEEN).sum()), lacking, f"{raster.name} and {other.name}")
            self._refuse_if_serious(dispute)
            self._disputed.shared += dispute.shared
            self._disputed.lacking += lacking
            if lacking and not self._disputed.example:
                self._disputed.example = dispute.example

    def _refuse_if_serious(self, dispute: Dispute) -> None:
        if dispute.is_serious:
            raise InputError(
                f"overlapping rasters disagree about what is there, such as {dispute}. If they show different times, "
                "set visits=date, visits=folder or visits=file. To count all that any of them shows, set visits=one. "
                "With resume, what still holds is not done again"
            )
