"""Predicting with `layer=` or `aoi=`."""

from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from jcpb_yolo.detect.request import SceneRequest
from jcpb_yolo.detect.thresholds import class_thresholds
from jcpb_yolo.errors import InputError
from jcpb_yolo.predict.claim import Claim
from jcpb_yolo.predict.layer_file import layer_crs
from jcpb_yolo.predict.outputs import OutputKind
from jcpb_yolo.predict.outputs.pyramid import Pyramids
from jcpb_yolo.predict.outputs.viewer import Index, Viewer
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.predict.recorder import Recorder
from jcpb_yolo.predict.run import PredictRun
from jcpb_yolo.settings import PredictSettings
from jcpb_yolo.sources.finding import Source
from jcpb_yolo.sources.reading import SourceReader
from jcpb_yolo.survey.counts import Counts
from jcpb_yolo.survey.findings import Spool
from jcpb_yolo.survey.inventory import Inventory
from jcpb_yolo.survey.layer import Layer
from jcpb_yolo.survey.layout import Survey
from jcpb_yolo.survey.map_page import MapPage

_FAINT = 0.2  # of the threshold: a box of that score is not listed, but shows that something is still there


class SurveyRun(PredictRun[PredictSettings]):
    def _prepared(self, sources: list[Source]) -> list[Source]:
        options = self.options
        if options.crs and not options.layer:
            raise InputError("crs= is the layer's coordinate system, so it needs layer=")
        if options.fuse is not None and options.visits:
            raise InputError("give visits= or fuse=, not both")
        self._crs = layer_crs(options.crs)
        self._survey = Survey(sources, self.scaling, options)
        self._thresholds = class_thresholds(self.detector.network, options)
        if self._survey.has_faint_boxes:
            self._look_for_faint_boxes()
        return self._survey.sources

    def _look_for_faint_boxes(self) -> None:
        least = _FAINT * self._thresholds.min()
        self.detector.selection = replace(self.detector.selection, conf=least, class_conf=None)
        built_in = self.detector.network.export_args
        if len(self._survey.visits) > 1 and built_in.get("nms") and built_in.get("conf", 0) > least:
            raise InputError(
                f"comparing visits takes boxes down to a score of {least:g}, and this export gives none "
                f"under {built_in['conf']}; export it with conf={least:g}, or without nms=True"
            )

    def _wanted_outputs(self) -> list[OutputKind]:
        usual = [kind for kind in super()._wanted_outputs() if kind not in {Index, Viewer}]
        return [Spool, *usual, Pyramids] if self.options.save_html else [Spool, *usual]

    def _stands_alone(self, source: Source) -> bool:
        return True

    def _check_start(self, earlier_attempt: Path | None) -> None:
        self._claim = Claim(self.options, earlier_attempt, [self.options.aoi]) if self.options.layer else None

    def _read(self, reader: SourceReader, shards: dict[int, int]) -> Generator[SceneRequest, None, None]:
        return self._survey.requests(shards)

    def _refined(self, prediction: Prediction) -> Prediction:
        return self._survey.place(prediction, self._thresholds)

    def _conclude(self, recorder: Recorder) -> None:
        spool = next((output for output in recorder.all_outputs if isinstance(output, Spool)), None)
        if spool is None:  # the first process has it
            return
        survey = self._survey
        options = self.options
        inventory = Inventory(
            survey.everywhere, survey.scenes, spool, survey.joins, bool(options.visits or options.fuse)
        )
        names = {index: name for index, name in self.names.items() if index in (options.classes or self.names)}
        counts = Counts(survey.areas, survey.visits, names) if survey.areas else None
        page = MapPage(self.sources, survey.visits, self.names, bool(survey.areas)) if options.save_html else None
        with ExitStack() as stack:
            layer = stack.enter_context(closing(self._new_layer(spool))) if self._claim else None
            for raster in survey.wanted:
                if raster.name not in spool:
                    continue
                objects = inventory.objects_of(raster)
                if layer:
                    layer.add_objects(objects)
                if counts:
                    counts.add(objects)
                if page:
                    page.add(objects)
            inventory.conclude()
            if page:
                page.write(spool.folder)
            if counts:
                counts.write(spool.folder / "counts.csv")
            if layer and self._claim:
                self._claim.save(layer, spool.folder, all(source.name in spool for source in self.sources))

    def _new_layer(self, spool: Spool) -> Layer:
        return Layer(spool.folder, self._crs, self._survey.visits, self.names, spool.has_headings)
