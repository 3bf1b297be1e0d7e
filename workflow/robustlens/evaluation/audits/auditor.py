"""Runs an audit's attacks in order. The library call, command and stage all share this loop.

The first two attacks get every correctly classified image. Each later attack gets only the images
that withstood all attacks before it. The record is saved after each attack, so that an audit that
was killed can resume from there.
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
from robustlens.attacks.search.losses import margins_of, saturating_lead
from robustlens.attacks.search.randomness import BatchGenerators
from robustlens.attacks.search.runs import run_in_turn
from robustlens.attacks.search.victim import Victim
from robustlens.attacks.threats.norms import NORMS
from robustlens.datasets.batching import ImageSource
from robustlens.evaluation import EFFORTS, VERDICT_DRAWS
from robustlens.evaluation.audits.diagnosis import Victims, diagnose
from robustlens.evaluation.audits.records import ADDED, UNMASKED, AuditRecord, Diagnosis, Shares
from robustlens.evaluation.audits.threats import Ball, SearchedThreat, searched_threat
from robustlens.evaluation.pools import Pool, pools_for
from robustlens.models.fast_copies.choosing import FastCopies
from robustlens.runtime.modes import seed_global_state
from robustlens.runtime.reading.classifier import Task
from robustlens.runtime.reading.traits import traits_of
from robustlens.specs.encoding import short_hash
from robustlens.storage import create_hdf5, open_hdf5

Search = Callable[[Tensor, Tensor, BatchGenerators], Tensor]  # returns the attacked images
Step = Callable[[BatchGenerators], None]
UNBOUNDED = {"eps": 1, "steps": 50, "step_size": 0.02}


@dataclass(frozen=True)
class Auditor:
    """Audits a model under one threat model.

    With a `folder`, the work is saved there and can resume. `origin` identifies the model in that
    folder, so it must change whenever the model's weights or code change.

    The user's own `attacks` run last and are never saved, so that editing one of them does not
    repeat the standard attacks.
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
        """Yield the finished record of each pool of images."""
        diagnosis, fast_copies = None, FastCopies(model, batch_size)
        for pool in pools_for(model, source, self.seed, batch_size):
            with fast_copies.classifying(pool.images, pool.labels) as task:
                seed_global_state(pool.generators().generators[0], task.images.device)
                diagnosis = diagnosis or diagnose(model, task, self.norm, self.eps)
                settings = self.norm, self.eps, self.pixels, self.effort, self.origin
                facts = *settings, pool.seeds, diagnosis, pool.labels.tolist()
                name = short_hash(repr(facts).encode() + pool.images.cpu().numpy().tobytes())
                with torch.no_grad():
                    batch = _Batch(self, fast_copies, task, diagnosis)
                    batch.finish(pool, self.folder and self.folder / f"{name}.h5")
            yield batch.record


class _Batch:
    """Audits one pool of images, and collects the results in `record`."""

    def __init__(
        self, audit: Auditor, fast_copies: FastCopies, task: Task, diagnosis: Diagnosis
    ) -> None:
        self._audit, self._effort, self._fast_copies = audit, EFFORTS[audit.effort], fast_copies
        self._threat = searched_threat(audit.norm, audit.eps)
        self._images, self._labels, model = task.images, task.labels, fast_copies.model
        self._victims = Victims(fast_copies, task.images, diagnosis, self._effort.draws)
        self._judge = Victim(
            model, fast_copies.of(model), VERDICT_DRAWS if diagnosis.is_random else 1
        )
        self._worst_images = task.images.clone()  # a randomised model classifies these again
        clean = _array(self._judge.share_correct(task.images, task.labels))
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
        """Run the steps that are not yet done, and save each standard step to `path` if given."""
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
        """Yield the built-in attacks and checks that suit the diagnosis, in their order."""
        diagnosis, effort, direct = self.record.diagnosis, self._effort, self._victims.direct()
        if not (threat := self._threat):
            grid = make("spatial", degrees=self._audit.eps, pixels=self._audit.pixels)
            yield partial(self._attack, "spatial", partial(grid.run, self._victims.direct(False)))
            return
        if diagnosis.has_gradient:
            # PGD and a single step are what a careless evaluation would report.
            plain = Victim(direct.model, direct.fast_copy, until_fooled=not diagnosis.is_random)
            pgd, twice = (partial(threat.pgd(self._images, times).run, plain) for times in (1, 2))
            one_step = partial(threat.one_step, plain.plain)
            yield partial(self._attack, "pgd", pgd, on_all=True)
            yield partial(self._attack, "one-step", one_step, on_all=True)
            if not diagnosis.is_random:
                unbounded = partial(make("bim", **UNBOUNDED).run, plain)
                yield partial(self._probe, "twice the budget", twice, of_fooled=True)
                yield partial(self._probe, "no budget", unbounded, of_fooled=False)
        direct_steps = [*self._white_box(threat, "", [direct] * diagnosis.has_gradient)]
        unmasked_steps = [*self._white_box(threat, UNMASKED, self._victims.unmasked[::-1])]
        yield from (
            unmasked_steps + direct_steps if diagnosis.is_masked else direct_steps + unmasked_steps
        )
        preferred = self._victims.preferred_victim()
        if preferred and not diagnosis.is_random:
            yield partial(self._attack, "more-steps", partial(threat.longer(effort).run, preferred))
            yield from [self._least_distance] * isinstance(threat, Ball)
        if diagnosis.is_masked or not diagnosis.is_random:
            yield partial(self._attack, "random-points", partial(self._random_points, threat))
            # Only a black-box attack may get past gradient masking, so it then gets full effort.
            black_box = threat.black_box(
                (EFFORTS["standard"] if diagnosis.is_masked else effort).queries
            )
            yield partial(self._attack, black_box.name, partial(black_box.run, direct))

    def _last_steps(self) -> Iterator[Step]:
        """Yield the user's own attacks, and then a randomised model's final measurement."""
        labels = [attack.label for attack in self._audit.attacks]
        for place, (label, attack) in enumerate(zip(labels, self._audit.attacks, strict=True), 1):
            name = f"{label} ({place})" if labels.count(label) > 1 else label
            yield partial(self._attack, ADDED + name, partial(self._users_attack, name, attack))
        yield from [self._remeasure_worst] * self.record.diagnosis.is_random

    def _users_attack(
        self, name: str, attack: Attack, images: Tensor, labels: Tensor, generators: BatchGenerators
    ) -> Tensor:
        """Run an attack that the user added, and check that it kept within the budget."""
        model, is_random = self._fast_copies.model, self.record.diagnosis.is_random
        draws = (getattr(attack, "draws", None) or self._effort.draws) if is_random else 1
        adversarial = attack.run(
            Victim(model, self._fast_copies.of(model), draws), images, labels, generators
        )
        assert self._threat is not None
        self._threat.check_within(name, adversarial, images)
        return adversarial

    def _white_box(
        self, threat: SearchedThreat, prefix: str, victims: list[Victim]
    ) -> Iterator[Step]:
        """Yield each gradient attack against each of `victims`, with `prefix` before its name."""
        is_random = self.record.diagnosis.is_random
        for name, attack in threat.white_box(self._effort, is_random).items():
            for victim in victims:
                yield partial(self._attack, prefix + name, partial(attack.run, victim))
        for victim in victims if is_random and isinstance(threat, Ball) else ():
            yield partial(
                self._attack, f"{prefix}apgd-unfooled", partial(self._apgd_unfooled, victim)
            )

    def _apgd_unfooled(
        self, victim: Victim, images: Tensor, labels: Tensor, generators: BatchGenerators
    ) -> Tensor:
        """Run APGD on a loss that concentrates on a randomised model's still correct draws."""
        ball, steps = (NORMS[self._audit.norm], self._audit.eps), 2 * self._effort.steps
        start = random_start(images, *ball, generators)
        return apgd(victim, images, labels, start, *ball, steps, saturating_lead)

    def _random_points(
        self, threat: SearchedThreat, images: Tensor, labels: Tensor, generators: BatchGenerators
    ) -> Tensor:
        def draw(rows: Tensor) -> Tensor:
            return threat.random_point(images[rows], generators.of(rows))

        return run_in_turn(self._judge, images, labels, [draw] * self._effort.random_points)

    def _attack(
        self, name: str, search: Search, generators: BatchGenerators, on_all: bool = False
    ) -> None:
        """Run `search` on the images that have withstood so far, and record it as `name`.

        With `on_all`, it runs on every image that is classified correctly when clean.
        """
        record = self.record
        column = record.attacks.setdefault(name, np.full(len(record.labels), np.nan))
        if not len(rows := np.flatnonzero(record.clean if on_all else record.worst)):
            return
        images, labels = self._images[rows], self._labels[rows]
        adversarial = search(images, labels, generators.of(self._on_device(rows)))
        shares = _array(self._judge.share_correct(adversarial, labels))
        column[rows] = np.fmin(column[rows], shares)
        is_worse = shares < record.worst[rows]
        record.worst[rows[is_worse]] = shares[is_worse]
        self._worst_images[rows[is_worse]] = adversarial[np.flatnonzero(is_worse)]
        sizes = _array(self._threat.size_of_change(adversarial, images)) if self._threat else np.inf
        lengths = np.minimum(sizes, self._audit.eps)
        record.distances[rows] = np.fmin(record.distances[rows], np.where(shares, np.inf, lengths))

    def _probe(
        self, name: str, search: Search, generators: BatchGenerators, of_fooled: bool
    ) -> None:
        """Run a sanity check that exceeds the budget, and record it apart from the attacks.

        It runs on the images that PGD fooled if `of_fooled`, and otherwise on the images that
        withstood PGD.
        """
        column = self.record.probes[name] = np.full(len(self._labels), np.nan)
        if len(rows := np.flatnonzero(self.record.attacks["pgd"] == (0 if of_fooled else 1))):
            adversarial = search(
                self._images[rows], self._labels[rows], generators.of(self._on_device(rows))
            )
            column[rows] = _array(self._judge.share_correct(adversarial, self._labels[rows]))

    def _least_distance(self, generators: BatchGenerators) -> None:
        """Search for each image's least fooling distance. A distance within eps is a success."""
        record, effort, victims = self.record, self._effort, self._victims
        unmasked_shares = (
            shares for name, shares in record.attacks.items() if name.startswith(UNMASKED)
        )
        unmasking_helped = any((shares == 0).any() for shares in unmasked_shares)
        victim = (
            victims.unmasked[-1] if unmasking_helped else victims.preferred_victim(may_round=False)
        )
        assert victim is not None
        batch = self._images, self._labels, NORMS[self._audit.norm]
        distances = least_distances(victim, *batch, effort.steps, effort.curve_targets, generators)
        record.distances[:] = np.minimum(record.distances, _array(distances))
        record.attacks["least-distance"] = (_array(distances) > record.eps).astype(np.float64)
        record.worst[:] = np.minimum(record.worst, record.attacks["least-distance"])

    def _remeasure_worst(self, _: BatchGenerators) -> None:
        """Classify each image's worst adversarial version again, with fresh random draws.

        The minimum of several noisy accuracies is biased low, so it is not reported itself.
        """
        self.record.worst[:] = _array(self._judge.share_correct(self._worst_images, self._labels))

    def _on_device(self, rows: NDArray[np.intp]) -> Tensor:
        return torch.from_numpy(rows).to(self._images.device)

    def _save(self, path: Path, done: int) -> None:
        with create_hdf5(path, "null") as file:
            self.record.write(file)
            file.attrs["done"] = done
            if self.record.diagnosis.is_random:
                file["images"] = self._worst_images.cpu().numpy()

    def _resume(self, path: Path) -> int:
        """Load the saved record, and return the number of steps that are done.

        The record is used only if its clean margins match this model's. Otherwise 0 is returned.
        """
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
