"""Predicting with `layer=` or `aoi=`."""

from collections.abc import Generator

from jcpb_yolo.detect.request import SceneRequest
from jcpb_yolo.predict.outputs import OutputKind
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.predict.run import PredictRun
from jcpb_yolo.settings import PredictSettings
from jcpb_yolo.sources.finding import Source
from jcpb_yolo.sources.reading import SourceReader
from jcpb_yolo.survey.layer import Counts, Layer, check_layer
from jcpb_yolo.survey.layout import Survey


class SurveyRun(PredictRun[PredictSettings]):
    def _prepared(self, sources: list[Source]) -> list[Source]:
        self._survey = Survey(sources, self.scaling, self.options)
        return self._survey.sources

    def _wanted_outputs(self) -> list[OutputKind]:
        asked: dict[OutputKind, str | None] = {Layer: self.options.layer, Counts: self.options.aoi}
        return [*(kind for kind, file in asked.items() if file), *super()._wanted_outputs()]

    def _check_new_run(self) -> None:
        if self.options.layer:
            check_layer(self.options, self.options.exist_ok)

    def _read(self, reader: SourceReader, shards: dict[int, int]) -> Generator[SceneRequest, None, None]:
        return self._survey.requests(shards)

    def _refined(self, prediction: Prediction) -> Prediction:
        return super()._refined(self._survey.place(prediction))
