"""`robustlens audit`."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

import robustlens as rl
from robustlens.cli import model_options as shared
from robustlens.cli.model_options import announce, names_of, option, stem_of
from robustlens.datasets import DEFAULT_IMAGES
from robustlens.errors import known_name
from robustlens.evaluation import EFFORTS, checked_threat
from robustlens.models.hub import is_pretrained

BUDGET = "By default 8/255 for linf, 0.5 for l2 and 12 for l1."
OUT = "OUT.html, OUT.csv, OUT.pdf and OUT.png are written. Until then work waits in OUT.unfinished."


def audit(
    models: Annotated[list[str], typer.Argument(help=f"{shared.MODEL} All files are built alike.")],
    *,
    images: shared.Images,
    norm: Annotated[str, option("The threat: linf, l2 or l1.", "--norm", "--attack")] = "linf",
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
    split: shared.Split = "test",
    classes: shared.Classes = None,
    head: shared.Head = None,
    restrict: shared.Restrict = False,
    batch_size: shared.EvaluationBatch = None,
    out: Annotated[Path, option(OUT)] = Path("audit"),
) -> None:
    """The worst case over all attacks, and the checks for gradient masking, as one page.

    Attacks are also transferred between the models. Repeat the command to resume it.

    \b
    robustlens audit standard.pt robust.pt --arch wrn-16-1 --images pets --size 32 --effort quick
    """
    from robustlens.analyses.auditing import TITLE, save_page
    from robustlens.cli.inputs import Described, Pictures, threat_of
    from robustlens.datasets.pixels import are_equal
    from robustlens.reporting.audits.page import AuditPage

    threat, effort = checked_threat(*threat_of(norm, eps)), known_name("effort", effort, EFFORTS)
    described, stem = Described(arch, factory, arguments, mean, std), stem_of(out)
    pictures, named = Pictures(images, size, split, count, classes, head, restrict), {}
    for name, model in zip(names_of(models), models, strict=True):
        is_beside_files = is_pretrained(model) and not all(map(is_pretrained, models))
        loaded = (Described() if is_beside_files else described).load(model)
        named[name] = pictures.given_to(loaded, model)
    networks, (data, *others) = zip(*named.values(), strict=True)
    # The short jobs come first, so that bad input is refused before the long ones start.
    corrupted = [rl.corruptions(one, corruptions, count).correct for one in networks if corruptions]
    shares = None
    # An attack on one crop of an image says nothing of another crop.
    if others and all(
        other.labels.equal(data.labels) and are_equal(other.stored, data.stored) for other in others
    ):
        shares = rl.transfer(networks, data, None, *threat, batch_size=batch_size).shares
    folder = Path(f"{stem}.unfinished")
    audits = {
        name: rl.audit(*given, None, *threat, effort, folder=folder, batch_size=batch_size)
        for name, given in named.items()
    }
    page = AuditPage.of(TITLE, f"Data: {images.name}.", audits, shares, corrupted)
    written = save_page(page, stem)
    shutil.rmtree(folder)
    for name, one in page.audits.items():
        typer.echo(f"{name}: {one.summary()}")
        failed = one.checks().query("result == 'failed'")
        for check, _, evidence in failed.to_numpy():
            typer.echo(f"  {check}: {evidence}")
        if name in page.corruptions:
            mean_accuracy = page.corruptions[name]["accuracy"].iloc[-1]
            typer.echo(f"  Under common corruptions: {mean_accuracy:.1f}%.")
    announce(written)
