"""Writing a run's outputs in source order, whichever process or earlier attempt made each prediction."""

from contextlib import ExitStack
from pathlib import Path

from jcpb_yolo import processes
from jcpb_yolo.files import locked, remove_leftovers
from jcpb_yolo.predict.outputs import Described, OutputKind, open_outputs
from jcpb_yolo.predict.outputs.base import Output
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.predict.progress import FOLDER, Progress, start_job
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import SourceSettings
from jcpb_yolo.sources.finding import Source


class Recorder:
    """The outputs in `folder`. Leaving `stack` finishes their files."""

    def __init__(
        self, kinds: list[OutputKind], folder: Path, options: SourceSettings, network: Described, stack: ExitStack
    ) -> None:
        self.outputs = open_outputs(kinds, folder, options, network, stack)

    def write(self, prediction: Prediction, index: int) -> None:
        for output in self.outputs:
            output.write(prediction)

    def end_source(self) -> None:
        for output in self.outputs:
            output.end_source()

    def note_ended(self, index: int, failed: bool) -> None:
        """For a later attempt."""

    def finish(self) -> None:
        """After the last source."""

    @property
    def all_outputs(self) -> list[Output[SourceSettings]]:
        return self.outputs


class ResumableRecorder(Recorder):
    """Also keeps a record of progress. Files that span the run are rebuilt from it, in order."""

    def __init__(
        self,
        kinds: list[OutputKind],
        folder: Path,
        options: SourceSettings,
        network: Described,
        stack: ExitStack,
        sources: list[Source],
        new_job: dict[str, object] | None,
    ) -> None:
        """`new_job` describes a job that starts; None goes on with the one in `folder`."""
        self.sources = sources
        self.names = network.names
        self.progress = Progress(folder)
        self.replayed = 0

        def prepare() -> list[bool]:
            stack.enter_context(locked(folder / FOLDER))
            if new_job is None:
                remove_leftovers(folder)
            else:
                start_job(folder, new_job)
            return self.progress.take_stock(sources)

        self.is_finished = processes.from_first(prepare)
        if new_job is None:
            LOGGER.info(f"Resuming in {folder}: {sum(self.is_finished)} of {len(sources)} sources are finished.")
        self.recording = stack.enter_context(ExitStack())
        self.recording.enter_context(self.progress.recording())
        self.keeps_boxes = bool(run_wide := [kind for kind in kinds if kind.spans_the_run])
        self.open_run_wide = lambda: open_outputs(run_wide, folder, options, network, stack)
        self.run_wide = self.open_run_wide() if processes.COUNT == 1 else []
        super().__init__([kind for kind in kinds if not kind.spans_the_run], folder, options, network, stack)
        if processes.COUNT == 1:  # also after Ctrl-C, or the files would lose what earlier attempts found
            stack.callback(self._replay_until, len(sources))

    def write(self, prediction: Prediction, index: int) -> None:
        self._replay_until(index)
        if self.keeps_boxes:
            self.progress.add(prediction)
        for output in self.run_wide:
            output.write(prediction)
        super().write(prediction, index)

    def note_ended(self, index: int, failed: bool) -> None:
        self.progress.end(self.sources[index], failed)

    def finish(self) -> None:
        self.recording.close()
        processes.gathered(None)
        if processes.COUNT > 1 and processes.RANK == 0:
            self.progress.take_stock(self.sources, with_failed=True)
            self.run_wide = self.open_run_wide()
        self._replay_until(len(self.sources))

    @property
    def all_outputs(self) -> list[Output[SourceSettings]]:
        return [*self.run_wide, *self.outputs]

    def _replay_until(self, index: int) -> None:
        while self.run_wide and self.replayed < index:
            self.replayed += 1
            for prediction in self.progress.replay(self.sources[self.replayed - 1], self.names):
                for output in self.run_wide:
                    output.write(prediction)
