"""Finds stored results that cannot be trusted, before anything is built on them or deleted."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from robustlens.errors import RobustlensError
from robustlens.experiments.layouts import Figure, Layout
from robustlens.specs import Model, Network, Result
from robustlens.specs.encoding import from_json
from robustlens.storage import RESUME_STATE, WEIGHTS, open_hdf5, read_metadata, snapshot_path
from robustlens.storage.metrics import checked_metrics_path


def check_inputs(pending: Sequence[Result]) -> None:
    """Raise an error if a stored input of a pending job is damaged or lacks what the job needs.

    Snakemake deletes a job's old result before it runs the job, so a damaged input that was found
    only then would lose that result too.
    """
    due = {result.path for result in pending}
    for result in pending:
        for need in (need for need in result.needs if need.path not in due and need.path.exists()):
            epochs = getattr(result, "epochs", ())
            if isinstance(need, Model) and (isinstance(result, Figure | Model) or epochs):
                _check_was_tracked(need)
            if isinstance(need, Model) and isinstance(result, Layout):
                checked_metrics_path(need.folder)
            elif isinstance(need, Network) and not isinstance(result, Layout):
                for path in _weights_read_by(result, need):
                    read_metadata(path)
            elif need.path.suffix == ".h5":
                with open_hdf5(need.path):
                    pass
        if isinstance(result, Model) and (result.folder / WEIGHTS).exists():
            read_metadata(result.folder / WEIGHTS)


def check_was_trained_at_its_size(model: Model) -> None:
    """Raise an error if a model was fine-tuned on crops of another size than its network takes.

    Weights that record no `image_shape` were trained on crops of 224 pixels.
    """
    fitting, dataset = model.dataset.fitting, model.dataset.path
    stored = [file for name in (WEIGHTS, RESUME_STATE) if (file := model.folder / name).exists()]
    if not (fitting and fitting.crops and stored and dataset.exists()):
        return
    with open_hdf5(dataset) as file:
        side = file["train/pixels"].shape[1]
    if side != model.dataset.size and "image_shape" not in read_metadata(stored[0]):
        raise RobustlensError(
            f"{model.folder} was fine-tuned on crops of {model.dataset.size} pixels, but its "
            f"network takes {side}. Move that folder away, and the next run trains it anew."
        )


def _weights_read_by(result: Result, network: Network) -> Iterable[Path]:
    return (
        snapshot_path(network.folder, epoch) for epoch in (None, *getattr(result, "epochs", ()))
    )


def _check_was_tracked(model: Model) -> None:
    """Raise an error if the model was trained without being tracked from epoch to epoch."""
    stored = from_json(read_metadata(model.folder / WEIGHTS).get("spec", "null"))
    if isinstance(stored, Model) and not stored.recipe.watched:
        raise RobustlensError(
            f"{model.folder} kept only its final weights, since no figure needed its epochs at the "
            "time. Move it away to train it anew. training.keep_epochs=all keeps every epoch."
        )
