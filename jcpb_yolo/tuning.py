"""`tune`: Optuna's search for training keys. Trials are scored on images held out from train, and never on val."""

import json
import shutil
from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path

import optuna
import yaml
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from jcpb_yolo.checkpoint import load_checkpoint
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import claim_folder, csv_rows, locked, read_yaml, write_file
from jcpb_yolo.labels.subsets import HELD_OUT
from jcpb_yolo.predict.predictor import Callbacks
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings import TrainSettings, check_keys, plain, resolve
from jcpb_yolo.settings.modes import KEYS
from jcpb_yolo.settings.resolving import checked
from jcpb_yolo.settings.rules import fits
from jcpb_yolo.training.resuming import SPEED_KEYS
from jcpb_yolo.weights import Weights

Space = Mapping[str, Sequence[float]]  # each key's least and most

_AROUND_THE_RECIPE = {"lr0": 3.0, "box": 2.0, "cls": 2.0}  # the factor either way
_USUAL_RANGES = {"scale": (0.1, 0.8), "mosaic": (0.3, 1.0), "hsv_v": (0.1, 0.6), "upright": (0.0, 1.0)}
_RANDOM_TRIALS = 4
_FOLDER_KEYS = {"project", "name", "save_dir", "exist_ok", "resume"}
_JOURNAL = "study.log"
_BEST_KEYS = "best_hyperparameters.yaml"


def tune(
    weights: Weights, iterations: int, space: Space | None, keys: dict[str, object], callbacks: Callbacks
) -> dict[str, float]:
    """The best values found. The first trial is the recipe itself, so they are empty if nothing beats that."""
    settings = resolve(TrainSettings, {}, {"name": "tune"} | keys)
    if type(iterations) is not int or iterations < 1:
        raise InputError(f"iterations={iterations} is not valid; expected a whole number from 1")
    if "split" in keys or "train_on" in keys:
        raise InputError("tune takes neither split= nor train_on=: it scores a fifth of the train images")
    fixed = {key: value for key, value in settings.given.items() if key not in _FOLDER_KEYS}
    if not weights.is_unnamed:
        fixed["model"] = weights.overrides["model"]
    if space is not None:
        _check_space(space, fixed)
    folder = _folder(settings)
    with locked(folder):
        search = Search(weights, folder, fixed, space, callbacks)
        search.run(iterations)
        return search.best_values


def _folder(settings: TrainSettings) -> Path:
    planned = settings.planned_save_dir()
    has_begun = (planned / _JOURNAL).exists()
    if settings.resume and not has_begun:
        raise InputError(f"resume: {planned} holds no search; give its project= and name=")
    if has_begun and not settings.resume and (settings.exist_ok or settings.save_dir):
        raise InputError(f"{planned} holds a search; go on with resume=True, or set another name=")
    return claim_folder(planned, bool(settings.resume or settings.exist_ok or settings.save_dir))


def _check_space(space: Space, fixed: Mapping[str, object]) -> None:
    if not isinstance(space, Mapping) or not space:
        raise InputError(f"space={space} is not valid; expected ranges, such as {{lr0: [0.001, 0.01]}}")
    check_keys(dict(space), TrainSettings.key_names(), "space: ")
    for key, limits in space.items():
        if key in fixed:
            raise InputError(f"{key} is both set and in space=; drop one")
        if not fits(plain(limits), list[float]) or len(limits) not in {2, 3} or limits[0] >= limits[1]:
            raise InputError(f"space: {key}={limits} is not valid; expected [least, most]")
        checked(key, limits[0])
        checked(key, limits[1])


def _distribution(key: str, least: float, most: float) -> BaseDistribution:
    if not fits(0.5, KEYS[key]):
        return IntDistribution(int(least), int(most))
    spans_magnitudes = least > 0 and (key in _AROUND_THE_RECIPE or most >= 10 * least)
    return FloatDistribution(least, most, log=spans_magnitudes)


class Search:
    """Its journal has every trial, so that it can go on after any interruption."""

    def __init__(
        self, weights: Weights, folder: Path, fixed: dict[str, object], space: Space | None, callbacks: Callbacks
    ) -> None:
        self._weights = weights
        self._folder = folder
        self._fixed = fixed
        self._space = space
        self._callbacks = callbacks
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        # The folder's lock serves: Optuna's own is a file that a killed process would leave behind.
        storage = JournalStorage(JournalFileBackend(str(folder / _JOURNAL), _NoLock()))  # type: ignore[arg-type]
        self._study = optuna.create_study(storage=storage, study_name="tune", direction="maximize", load_if_exists=True)
        self._refuse_if_changed()

    def run(self, iterations: int) -> None:
        for number in range(iterations):
            if number == len(self._study.trials):
                self._study.sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=number)
                self._study.ask(self._distributions() if number else {})
            trial = self._study.trials[number]
            if trial.state == TrialState.RUNNING:
                self._finish(trial)
            self._write_results()
        best = self._study.best_trial
        recipe = self._study.trials[0]
        LOGGER.info(f"On held-out images, trial {best.number} has {best.value:.3f} mAP; the recipe {recipe.value:.3f}.")
        LOGGER.info(f"Train on all images with cfg={self._folder / _BEST_KEYS}")

    @property
    def best_values(self) -> dict[str, float]:
        return self._study.best_params

    def _refuse_if_changed(self) -> None:
        plan = self._fixed | {"space": self._space}
        plan = json.loads(json.dumps(plain({key: value for key, value in plan.items() if key not in SPEED_KEYS})))
        stored = self._study.user_attrs.get("plan", plan)
        for key in sorted({*plan, *stored}):
            if plan.get(key) != stored.get(key):
                raise InputError(f"{key}={plan.get(key)}: the search in {self._folder} began with {stored.get(key)}")
        self._study.set_user_attr("plan", plan)

    def _distributions(self) -> dict[str, BaseDistribution]:
        space = self._space
        if space is None:
            recipe = read_yaml(self._folder / "trial0/args.yaml")
            around = {key: (recipe[key] / factor, recipe[key] * factor) for key, factor in _AROUND_THE_RECIPE.items()}
            space = {key: limits for key, limits in (around | _USUAL_RANGES).items() if key not in self._fixed}
        return {key: _distribution(key, limits[0], limits[1]) for key, limits in space.items()}

    def _finish(self, trial: FrozenTrial) -> None:
        LOGGER.info(f"Trial {trial.number}: {trial.params or 'the recipe'}")
        try:
            score = self._train(trial)
        except FloatingPointError as error:
            if not trial.number:
                raise
            LOGGER.warning(f"Trial {trial.number} failed: {error}")
            self._study.tell(trial.number, state=TrialState.FAIL)
        else:
            self._study.tell(trial.number, score)

    def _train(self, trial: FrozenTrial) -> float:
        folder = self._folder / f"trial{trial.number}"
        last = folder / "weights/last.pt"
        if last.exists() and load_checkpoint(last).training:
            keys = {key: value for key, value in self._fixed.items() if key in SPEED_KEYS} | {"resume": str(last)}
        else:
            keys = {"val": False, "plots": False} | self._fixed | trial.params
            keys |= {"split": HELD_OUT, "save_dir": str(folder)}
        return float(copy(self._weights).train(None, keys, self._callbacks).box.map)

    def _write_results(self) -> None:
        trials = [trial for trial in self._study.trials if trial.state.is_finished()]
        keys = list(dict.fromkeys(key for trial in trials for key in trial.params))
        recipe = read_yaml(self._folder / "trial0/args.yaml")
        rows = [[t.number, t.value, *((recipe | t.params)[key] for key in keys)] for t in trials]
        write_file(self._folder / "tune_results.csv", csv_rows([["trial", "mAP", *keys], *rows]))
        best = self._study.best_trial
        chosen = {key: value for key, value in self._fixed.items() if key not in SPEED_KEYS} | best.params
        write_file(self._folder / _BEST_KEYS, yaml.safe_dump(chosen))
        best_weights = self._folder / f"trial{best.number}/weights/best.pt"
        write_file(self._folder / "weights/best.pt", best_weights.read_bytes())
        for trial in trials:
            if trial.number != best.number:
                shutil.rmtree(self._folder / f"trial{trial.number}/weights", ignore_errors=True)


class _NoLock:
    def acquire(self) -> bool:
        return True

    def release(self) -> None: ...
