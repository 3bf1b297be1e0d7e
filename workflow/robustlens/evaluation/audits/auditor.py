"""An audit's attacks, in their order. This is the one loop behind the call, command and stage.

After the first two, each attack gets only the images that withstood all before it. The record is
saved after each, so that an audit that was killed goes on from there.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from robustlens.attacks import make
from robustlens.attacks.autoattack.apgd import apgd, random_start
from robustlens.attacks.base import Attack
from robustlens.attacks.distance.least_distance import least_distances
from robustlens.attacks.search.losses import margins_of, unfooled_lead
from robustlens.attacks.search.randomness import BatchGenerators
from robustlens.attacks.search.runs import in_turn
from robustlens.attacks.search.victim import Victim
from robustlens.attacks.threats.norms import NORMS
from robustlens.datasets.batching import ImageSource
from robustlens.evaluation import EFFORTS, VERDICT_DRAWS
from robustlens.evaluation.audits.diagnosis import Victims, diagnose
from robustlens.evaluation.audits.records import OWN, UNMASKED, AuditRecord, Diagnosis, Shares
from robustlens.evaluation.audits.threats import Ball, SearchedThreat, searched_threat
from robustlens.evaluation.pools import Pool, pools_for
from robustlens.models.fast_copies.choosing import FastCopies
from robustlens.runtime.modes import seed_global_state
from robustlens.runtime.reading.classifier import Task
from robustlens.runtime.reading.traits import traits_of
from robustlens.specs.encoding import short_hash
from robustlens.storage import create_hdf5, open_hdf5

Search = Callable[[Tensor, Tensor, BatchGenerators], Tensor]  # images and labels to attacked ones
Step = Callable[[BatchGenerators], None]
UNBOUNDED = {"eps": 1, "steps": 50, "step_size": 0.02}


@dataclass(frozen=True)
class Auditor:
    """With a `folder` it resumes. `origin` must then change with the model's weights and code.

    The user's own `attacks` come last and are never saved, so that editing one repeats no other.
    """

    norm: str
    eps: float
    effort: str
    seed: int = 0
    folder: Path | None = None
    origin: str = ""
    attacks: Sequence[Attack] = ()
    pixels: float | None = None

    def batches(
        self, model: nn.Module, source: ImageSource, batch_size: int | None = None
    ) -> Iterator[AuditRecord]:
        diagnosis, forms = None, FastCopies(model, batch_size)
        for pool in pools_for(model, source, self.seed, batch_size):
            with forms.classifying(pool.images, pool.labels) as task:
                seed_global_state(pool.generators().generators[0], task.images.device)
                diagnosis = diagnosis or diagnose(model, task, self.norm, self.eps)
                settings = self.norm, self.eps, self.pixels, self.effort, self.origin
                facts = *settings, pool.seeds, diagnosis, pool.labels.tolist()
                name = short_hash(repr(facts).encode() + pool.images.cpu().numpy().tobytes())
                with torch.no_grad():
                    batch = _Batch(self, forms, task, diagnosis)
                    batch.finish(pool, self.folder and self.folder / f"{name}.h5")
            yield batch.record


class _Batch:
    def __init__(self, audit: Auditor, forms: FastCopies, task: Task, diagnosis: Diagnosis) -> None:
        self._audit, self._effort, self._forms = audit, EFFORTS[audit.effort], forms
        self._threat = searched_threat(audit.norm, audit.eps)
        self._images, self._labels, model = task.images, task.labels, forms.model
        self._victims = Victims(forms, task.images, diagnosis, self._effort.draws)
        self._judge = Victim(model, forms.of(model), VERDICT_DRAWS if diagnosis.is_random else 1)
        self._worst_images = task.images.clone()  # which a random model is asked about again
        clean = _array(self._judge.share_right(task.images, task.labels))
        self.record = AuditRecord(
            *(audit.norm, audit.eps, audit.effort, task.classes, diagnosis),
            labels=task.labels.cpu().numpy(),
            clean=clean,
            worst=clean.copy(),
            margins=_array(margins_of(self._judge.logits(task.images), task.labels)),
            distances=np.where(clean > 0, np.inf, 0),
            logits=traits_of(model).logits,
            pixels=audit.pixels,
        )

    def finish(self, pool: Pool, path: Path | None) -> None:
        done = self._resume(path) if path and path.exists() else 0
        steps = list(self._standard_steps())
        for number, step in list(enumerate([*steps, *self._last_steps()], 1))[done:]:
            seeds = [int(short_hash(f"{seed} {number}".encode()), 16) for seed in pool.seeds]
            generators = BatchGenerators.seeded(seeds, pool.sizes)
            for generator in generators.generators:
                seed_global_state(generator, self._images.device)
            step(generators)
            if path and number <= len(steps):
                self._save(path, number)

    def _standard_steps(self) -> Iterator[Step]:
        diagnosis, effort, direct = self.record.diagnosis, self._effort, self._victims.direct()
        if not (threat := self._threat):
            grid = make("spatial", degrees=self._audit.eps, pixels=self._audit.pixels)
            yield partial(self._attack, "spatial", partial(grid.run, self._victims.direct(False)))
            return
        if diagnosis.has_gradient:
            # These two are what a paper would report if it took no care.
            plain = Victim(direct.model, direct.form, until_fooled=not diagnosis.is_random)
            pgd, twice = (partial(threat.pgd(self._images, times).run, plain) for times in (1, 2))
            one_step = partial(threat.one_step, plain.plain)
            yield partial(self._attack, "pgd", pgd, on_all=True)
            yield partial(self._attack, "one-step", one_step, on_all=True)
            if not diagnosis.is_random:
                unbounded = partial(make("bim", **UNBOUNDED).run, plain)
                yield partial(self._probe, "twice the budget", twice, of_fooled=True)
                yield partial(self._probe, "no budget", unbounded, of_fooled=False)
        own = [*self._white_box(threat, "", [direct] * diagnosis.has_gradient)]
        unmasked = [*self._white_box(threat, UNMASKED, self._victims.unmasked[::-1])]
        yield from unmasked + own if diagnosis.is_masked else own + unmasked
        likeliest = self._victims.likeliest()
        if likeliest and not diagnosis.is_random:
            yield partial(self._attack, "more-steps", partial(threat.longer(effort).run, likeliest))
            yield from [self._least_distance] * isinstance(threat, Ball)
        if diagnosis.is_masked or not diagnosis.is_random:
            yield partial(self._attack, "random-points", partial(self._random_points, threat))
            # Queries may be the only way round a mask, so none are spared there.
            blind = threat.black_box(
                (EFFORTS["standard"] if diagnosis.is_masked else effort).queries
            )
            yield partial(self._attack, blind.name, partial(blind.run, direct))

    def _last_steps(self) -> Iterator[Step]:
        labels = [attack.label for attack in self._audit.attacks]
        for place, (label, attack) in enumerate(zip(labels, self._audit.attacks, strict=True), 1):
            name = f"{label} ({place})" if labels.count(label) > 1 else label
            yield partial(self._attack, OWN + name, partial(self._own, name, attack))
        yield from [self._ask_again] * self.record.diagnosis.is_random

    def _own(
        self, name: str, attack: Attack, images: Tensor, labels: Tensor, generators: BatchGenerators
    ) -> Tensor:
        model, is_random = self._forms.model, self.record.diagnosis.is_random
        draws = (getattr(attack, "draws", None) or self._effort.draws) if is_random else 1
        found = attack.run(Victim(model, self._forms.of(model), draws), images, labels, generators)
        assert self._threat is not None
        self._threat.check_within(name, found, images)
        return found

    def _white_box(
        self, threat: SearchedThreat, prefix: str, victims: list[Victim]
    ) -> Iterator[Step]:
        is_random = self.record.diagnosis.is_random
        for name, attack in threat.white_box(self._effort, is_random).items():
            for victim in victims:
                yield partial(self._attack, prefix + name, partial(attack.run, victim))
        for victim in victims if is_random and isinstance(threat, Ball) else ():
            yield partial(self._attack, f"{prefix}apgd-unfooled", partial(self._unfooled, victim))

    def _unfooled(
        self, victim: Victim, images: Tensor, labels: Tensor, generators: BatchGenerators
    ) -> Tensor:
        ball, steps = (NORMS[self._audit.norm], self._audit.eps), 2 * self._effort.steps
        start = random_start(images, *ball, generators)
        return apgd(victim, images, labels, start, *ball, steps, unfooled_lead)

    def _random_points(
        self, threat: SearchedThreat, images: Tensor, labels: Tensor, generators: BatchGenerators
    ) -> Tensor:
        def draw(rows: Tensor) -> Tensor:
            return threat.random_point(images[rows], generators.of(rows))

        return in_turn(self._judge, images, labels, [draw] * self._effort.random_points)

    def _attack(
        self, name: str, search: Search, generators: BatchGenerators, on_all: bool = False
    ) -> None:
        record = self.record
        column = record.attacks.setdefault(name, np.full(len(record.labels), np.nan))
        if not len(rows := np.flatnonzero(record.clean if on_all else record.worst)):
            return
        images, labels = self._images[rows], self._labels[rows]
        found = search(images, labels, generators.of(self._on_device(rows)))
        shares = _array(self._judge.share_right(found, labels))
        column[rows] = np.fmin(column[rows], shares)
        is_worse = shares < record.worst[rows]
        record.worst[rows[is_worse]] = shares[is_worse]
        self._worst_images[rows[is_worse]] = found[np.flatnonzero(is_worse)]
        sizes = _array(self._threat.size_of_change(found, images)) if self._threat else np.inf
        lengths = np.minimum(sizes, self._audit.eps)
        record.distances[rows] = np.fmin(record.distances[rows], np.where(shares, np.inf, lengths))

    def _probe(
        self, name: str, search: Search, generators: BatchGenerators, of_fooled: bool
    ) -> None:
        """On the images that PGD fooled, or else on those that withstood it."""
        column = self.record.probes[name] = np.full(len(self._labels), np.nan)
        if len(rows := np.flatnonzero(self.record.attacks["pgd"] == (0 if of_fooled else 1))):
            found = search(
                self._images[rows], self._labels[rows], generators.of(self._on_device(rows))
            )
            column[rows] = _array(self._judge.share_right(found, self._labels[rows]))

    def _least_distance(self, generators: BatchGenerators) -> None:
        record, effort, victims = self.record, self._effort, self._victims
        gains = (shares for name, shares in record.attacks.items() if name.startswith(UNMASKED))
        went_round = any((shares == 0).any() for shares in gains)
        victim = victims.unmasked[-1] if went_round else victims.likeliest(may_round=False)
        assert victim is not None
        batch = self._images, self._labels, NORMS[self._audit.norm]
        found = least_distances(victim, *batch, effort.steps, effort.curve_targets, generators)
        record.distances[:] = np.minimum(record.distances, _array(found))
        record.attacks["least-distance"] = (_array(found) > record.eps).astype(np.float64)
        record.worst[:] = np.minimum(record.worst, record.attacks["least-distance"])

    def _ask_again(self, _: BatchGenerators) -> None:
        """The least of several noisy shares is too low, so the worst images get fresh draws."""
        self.record.worst[:] = _array(self._judge.share_right(self._worst_images, self._labels))

    def _on_device(self, rows: NDArray[np.intp]) -> Tensor:
        return torch.from_numpy(rows).to(self._images.device)

    def _save(self, path: Path, done: int) -> None:
        with create_hdf5(path, "null") as file:
            self.record.write(file)
            file.attrs["done"] = done
            if self.record.diagnosis.is_random:
                file["images"] = self._worst_images.cpu().numpy()

    def _resume(self, path: Path) -> int:
        """Work is taken up only if this model gives the margins of the one that it was done on."""
        with open_hdf5(path) as file:
            stored, margins = AuditRecord.read(file), self.record.margins
            if not np.allclose(stored.margins, margins, 0, 1e-4 * abs(margins).max()):
                return 0
            self.record = replace(stored, diagnosis=self.record.diagnosis)
            if "images" in file:
                self._worst_images.copy_(torch.from_numpy(file["images"][:]))
            return int(file.attrs["done"])


def _array(values: Tensor) -> Shares:
    return values.double().cpu().numpy()
