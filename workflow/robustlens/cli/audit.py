"""Defines `robustlens audit`, which audits the robustness of one or more models."""

import shutil
from pathlib import Path
from typing import Annotated, Any

import typer

import robustlens as rl
from robustlens.attacks import CUSTOMARY_BUDGETS as THREATS
from robustlens.cli import model_options as shared
from robustlens.cli.model_options import announce, names_of, option, stem_of
from robustlens.datasets import DEFAULT_IMAGES
from robustlens.errors import RobustlensError, known_name, respell
from robustlens.evaluation import EFFORTS, TRANSFERRED
from robustlens.models.loading.hub import is_pretrained
from robustlens.specs.credentials import revealed

THREAT = "linf (the default), l2, l1, l0, patch, or spatial:degrees=30,pixels=3."
BUDGET = "By default 8/255 for linf, 0.5 for l2, 12 for l1, 20 for l0 and 5 for patch."
ATTACK = "Add your own, as module:name; repeat it for more. A threat's name stands for --norm."
OUT = "OUT.html, OUT.csv, OUT.pdf and OUT.png are written. Until then work waits in OUT.unfinished."


def audit(
    context: typer.Context,
    models: Annotated[list[str], typer.Argument(help=f"{shared.MODEL} All files are built alike.")],
    *,
    images: shared.Images,
    norm: Annotated[str | None, option(THREAT)] = None,
    attack: Annotated[list[str] | None, option(ATTACK)] = None,
    eps: Annotated[str | None, option(BUDGET)] = None,
    effort: Annotated[str, option("standard, or quick for a tenth of the time.")] = "standard",
    corruptions: Annotated[Path | None, option("The folder of CIFAR-10-C or CIFAR-100-C.")] = None,
    arch: shared.Arch = None,
    factory: shared.Factory = None,
    arguments: shared.Arguments = None,
    mean: shared.Mean = None,
    std: shared.Std = None,
    size: shared.Size = None,
    count: shared.Count = DEFAULT_IMAGES,
    first: shared.First = False,
    split: shared.Split = "test",
    classes: shared.Classes = None,
    head: shared.Head = None,
    restrict: shared.Restrict = False,
    batch_size: shared.EvaluationBatch = None,
    seed: shared.Seed = 0,
    out: Annotated[Path, option(OUT)] = Path("audit"),
) -> None:
    """Find the worst case over all attacks, check for gradient masking, and write one page.

    Attacks are also transferred between the models. Repeat the command to resume it.

    \b
    robustlens audit standard.pt robust.pt --arch wrn-16-1 --images pets --size 32 --effort quick
    """
    from robustlens.analyses.auditing import TITLE, save_page
    from robustlens.cli.inputs import (
        ImageOptions,
        ModelOptions,
        name_and_settings,
        parse_threat,
        typed_command,
    )
    from robustlens.datasets.pixels import are_equal
    from robustlens.evaluation.audits.threats import further_attack
    from robustlens.reporting.audits.page import AuditPage

    parsed_attacks = {text: name_and_settings(text) for text in attack or ()}
    threats = [
        text for text, (name, _) in parsed_attacks.items() if respell(name, THREATS) in THREATS
    ]
    if (chosen_threats := [*filter(None, [norm]), *threats] or ["linf"])[1:]:
        raise RobustlensError(
            f"An audit has one threat, not {' and '.join(chosen_threats)}. Run one for each."
        )
    norm, budget, pixels = parse_threat(chosen_threats[0], eps)
    attacks = [
        further_attack(name, norm, budget, **revealed(settings))
        for text, (name, settings) in parsed_attacks.items()
        if text not in threats
    ]
    effort = known_name("effort", effort, EFFORTS)
    model_options, stem = ModelOptions(arch, factory, arguments, mean, std), stem_of(out)
    image_options, prepared = (
        ImageOptions(images, size, split, count, classes, head, restrict, first),
        {},
    )
    for name, model in zip(names_of(models), models, strict=True):
        # If there are checkpoint files too, the options describe those and not a pretrained model.
        is_beside_files = is_pretrained(model) and not all(map(is_pretrained, models))
        loaded = (ModelOptions() if is_beside_files else model_options).load(model)
        prepared[name] = image_options.prepare_for(loaded, model)
    networks, (data, *others) = zip(*prepared.values(), strict=True)
    # The short jobs come first, so that bad input is refused before the long ones start.
    corrupted = [
        rl.corruptions(network, corruptions, count).correct for network in networks if corruptions
    ]
    shares = None
    # An attack on one crop of an image says nothing of another crop.
    if (
        others
        and norm in TRANSFERRED
        and all(
            other.labels.equal(data.labels) and are_equal(other.stored, data.stored)
            for other in others
        )
    ):
        shares = rl.transfer(
            networks, data, None, norm, budget, batch_size=batch_size, seed=seed
        ).shares
    folder = Path(f"{stem}.unfinished")
    options: dict[str, Any] = {"attacks": attacks, "pixels": pixels, "folder": folder}
    options |= {"batch_size": batch_size, "seed": seed}
    audits = {
        name: rl.audit(*network_and_images, None, norm, budget, effort, **options)
        for name, network_and_images in prepared.items()
    }
    page = AuditPage.of(TITLE, f"Data: {images.name}.", audits, shares, corrupted)
    written = save_page(page.made_by(typed_command(context)), stem)
    shutil.rmtree(folder)
    for name, result in page.audits.items():
        typer.echo(f"{name}: {result.summary()}")
        failed = result.checks().query("result == 'failed'")
        for check, _, evidence in failed.to_numpy():
            typer.echo(f"  {check}: {evidence}")
        if name in page.corruptions:
            mean_accuracy = page.corruptions[name]["accuracy"].iloc[-1]
            typer.echo(f"  Under common corruptions: {mean_accuracy:.1f}%.")
    announce(written)
