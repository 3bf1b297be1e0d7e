"""Opens a result that the pipeline stored, as the object that the library's call would return."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch

from robustlens.activations.cross import read_representations
from robustlens.activations.matrices import Axis, read_matrix
from robustlens.analyses.auditing import AuditResult
from robustlens.analyses.certification import Certificates
from robustlens.analyses.comparison import LayerSimilarity
from robustlens.analyses.distillation import Channels
from robustlens.analyses.evaluation import CLEAN, Accuracies, per_image_rows
from robustlens.analyses.many_models import ModelSimilarity
from robustlens.analyses.results import Findings
from robustlens.analyses.robustness import Corrupted, TransferMatrix
from robustlens.analyses.training import History
from robustlens.attacks import ATTACKS
from robustlens.errors import RobustlensError
from robustlens.evaluation.certification.certificates import Votes
from robustlens.experiments.labels import network_name
from robustlens.reporting.audits.accuracies import threat_name
from robustlens.specs import (
    Comparison,
    Distillation,
    Evaluation,
    Extraction,
    ModelComparison,
    audits,
)
from robustlens.specs.encoding import from_json
from robustlens.storage import (
    METRICS_TABLE,
    RECEIPT,
    WEIGHTS,
    open_hdf5,
    read_array,
    read_record,
    snapshot_group,
)
from robustlens.storage.marks import damaged_file
from robustlens.storage.metrics import checked_metrics_path


@dataclass(frozen=True)
class Numbers:
    """`Numbers` holds the data of a figure or a table that the pipeline has already drawn."""

    numbers: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """Return a copy of the numbers, as they are in the CSV of the figure or table."""
        return self.numbers.copy()


def open_result(path: str | Path, epoch: int | None = None) -> Findings | Numbers:
    """Open a result that the pipeline stored.

    `path` is a model's folder, a figure, a table, or the file of an evaluation, audit, transfer,
    certification, corruption test, comparison or distillation. If an evaluation has several
    snapshots, `epoch` chooses among them, and the default is the last.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise RobustlensError(f"There is no {path}. Check the path.")
    folder = path.parent if path.name in (RECEIPT, WEIGHTS, METRICS_TABLE) else path
    if (folder / METRICS_TABLE).exists():
        return History(pd.read_csv(checked_metrics_path(folder)))
    if path.is_file() and "rests_on" in (record := read_record(path.with_suffix(".json")) or {}):
        if damaged := damaged_file(path, record.get("files", {})):
            raise RobustlensError(f"{damaged} is damaged. Build it again.")
        table = pd.read_csv(path.with_suffix(".csv"), keep_default_na=False, na_values=[""])
        return Numbers(table)
    spec = None
    if path.suffix == ".h5":
        with open_hdf5(path) as file:
            spec = from_json(file.attrs.get("spec", "null"))
    match spec:
        case Evaluation():
            return _evaluation(path, spec, epoch)
        case Comparison():
            return _comparison(path, spec)
        case ModelComparison():
            representations, pools = read_representations(spec)
            return ModelSimilarity.of(_names_of(spec), pools, representations)
        case audits.Audit():
            return AuditResult.stored_in(path)
        case audits.Transfer():
            names, threat = tuple(map(network_name, spec.models)), threat_name(spec.norm, spec.eps)
            return TransferMatrix(names, read_array(path, "shares"), threat)
        case audits.Certification():
            with open_hdf5(path) as file:
                return Certificates(Votes.read(file))
        case audits.Corruptions():
            return Corrupted(read_array(path, "correct"))
        case Distillation():
            return _distillation(path)
    raise RobustlensError(
        f"{path} is not a measurement, training, figure or table. "
        "load_images and load_model open datasets and weights, and docs/formats.md has the rest."
    )


def _evaluation(path: Path, spec: Evaluation, epoch: int | None) -> Accuracies:
    if epoch is not None and epoch not in spec.epochs:
        raise RobustlensError(
            f"{path} has no epoch {epoch}. It has: {list(spec.epochs) or 'none'}."
        )
    with open_hdf5(path) as file:
        group = file[snapshot_group(max(spec.epochs, default=None) if epoch is None else epoch)]
        columns = {name: column[:] for name, column in group.items() if name != "images"}
        columns["labels"], ids = file["labels"][:], file["ids"][:]
        logits = file.attrs.get("logits", "")
    if "clean_prediction" not in columns:
        raise RobustlensError(f"{path} holds attacked images of an encoder, which has no accuracy.")
    clean = {name: column for name, column in columns.items() if name not in ("linf", "l2")}
    frames, attacks = [per_image_rows(CLEAN, clean)], {CLEAN: ""}
    if attack := spec.attack:
        frames.append(per_image_rows(attack.name, columns))
        settings = attack.settings
        if attack.eps is not None and (kind := ATTACKS.get(attack.name)):
            settings["eps"] = kind.budget_text(attack.eps, 6)
        attacks[attack.name] = " ".join(f"{key}={value}" for key, value in settings.items())
    per_image = pd.concat(frame.set_axis(ids) for frame in frames)
    return Accuracies(per_image.rename_axis("image").reset_index(), attacks, logits)


def _comparison(path: Path, spec: Comparison) -> LayerSimilarity:
    def names(axis: Axis) -> tuple[str, ...]:
        """Name each layer, prefixed by its store's number and its epoch where those vary."""
        keys = [key for key in ("member", "epoch") if len(set(axis[key])) > 1]
        return tuple(
            ", ".join([*(f"{key} {axis[key][tap]}" for key in keys), str(layer)])
            for tap, layer in enumerate(axis["layer"])
        )

    def side(stores: tuple[Extraction, ...]) -> str:
        attack = stores[0].attack
        name = network_name(stores[0].model) if len(stores) == 1 else "networks"
        return f"{name} ({attack.name})" if attack else name

    matrix, sides = read_matrix(path), (side(spec.left), side(spec.right))
    return LayerSimilarity(
        matrix.values,
        names(matrix.rows),
        names(matrix.columns),
        matrix.metric,
        sides,
        matrix.baseline,
        matrix.pools,
    )


def _names_of(spec: ModelComparison) -> tuple[str, ...]:
    """Name each model, and add its number if several models have the same name."""
    names = [network_name(store.model) for store in spec.stores]
    return tuple(
        name if names.count(name) == 1 else f"{name} ({number})"
        for number, name in enumerate(names, 1)
    )


def _distillation(path: Path) -> Channels:
    with open_hdf5(path) as file:
        fitted = ("robust", "sigma", "robust_prediction", "non_robust_prediction")
        places = {name: f"masks/true_label/{name}" for name in fitted}
        places |= {name: name for name in ("variance", "prediction", "labels")}
        tensors = {name: torch.from_numpy(file[place][:]) for name, place in places.items()}
        return Channels(**tensors, layer=file.attrs["layer"])
