"""The command."""

from pathlib import Path

import numpy as np

from jcpb_yolo.commands.ablation.cost import measure_costs
from jcpb_yolo.commands.ablation.recipe import find_recipe, load_recipe
from jcpb_yolo.commands.ablation.runs import Run
from jcpb_yolo.commands.ablation.table import Row, write_results
from jcpb_yolo.errors import FolderInUse, InputError, did_you_mean
from jcpb_yolo.files import locked
from jcpb_yolo.nn.registry import load_plugin
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings.resolving import checked


def ablate(
    recipe: str,
    seeds: int | list[int] | None = None,
    variants: str | list[str] | None = None,
    edit: object = None,
    project: str = "runs/obb",
    name: str | None = None,
    **overrides: object,
) -> list[Row]:
    """Train and score what the recipe's folder still lacks, then write the table. `overrides` are training keys.

    `variants` limits what is trained, and `edit` changes every variant's model YAML.
    Several processes may share the work by running the same command.
    """
    for plugin in checked("plugins", overrides.get("plugins")):
        load_plugin(plugin)
    file = find_recipe(str(recipe))
    everything = load_recipe(file, overrides, seeds, edit)
    folder = Path(project, name or file.stem).expanduser().resolve()
    names = [variant.name for variant in everything]
    wanted = names if variants is None else [str(item) for item in np.atleast_1d(variants)]
    if unknown := [item for item in wanted if item not in names]:
        raise InputError(f"variants={unknown[0]}: {file} has {', '.join(names)}.{did_you_mean(unknown[0], names)}")
    runs = Run.plan(everything, folder)
    elsewhere = 0
    for run in runs:
        run.refuse_if_changed()
    for run in (run for run in runs if run.variant.name in wanted):
        try:
            with locked(run.folder, ".ablate.lock"):
                if not run.scores():
                    LOGGER.info(f"Variant '{run.variant.name}', seed {run.seed}")
                    run.finish()
        except FolderInUse:
            elsewhere += 1
    if elsewhere:
        LOGGER.info(f"Other processes have {elsewhere} of the runs; the table leaves out any that are unfinished.")

    finished = [own for v in everything if (own := [run for run in runs if run.variant is v and run.scores()])]
    if not finished:
        return []
    costs = measure_costs([own[0] for own in finished])
    rows = [
        Row(own[0].variant, {run.seed: run.scores() or {} for run in own}, cost)
        for own, cost in zip(finished, costs, strict=True)
    ]
    LOGGER.info(f"\n{write_results(rows, folder)}Results saved to {folder}")
    return rows
