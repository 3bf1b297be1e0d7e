"""Defines `robustlens certify`, which certifies a model by randomised smoothing."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

import robustlens as rl
from robustlens.cli import model_options as shared
from robustlens.cli.columns import print_columns
from robustlens.cli.model_options import option, save, stem_of
from robustlens.datasets import DEFAULT_IMAGES
from robustlens.evaluation import ALPHA, SAMPLES, SIGMA, Smoothing

OUT = "OUT.csv, OUT.pdf and OUT.png are written. Until then work waits in OUT.unfinished."


def certify(
    model: shared.Model,
    *,
    images: shared.Images,
    sigma: Annotated[str, option("The noise's deviation, for pixels in [0, 1].")] = str(SIGMA),
    samples: Annotated[str, option("Noisy copies of each image.")] = str(SAMPLES),
    alpha: Annotated[str, option("The chance that a certificate is wrong.")] = str(ALPHA),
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
    batch_size: Annotated[
        int | None, typer.Option(min=1, help="The most images in one pass.")
    ] = None,
    seed: shared.Seed = 0,
    out: Annotated[Path, option(OUT)] = Path("certify"),
) -> None:
    """Certify the l2 accuracy of a model's vote under noise, by randomised smoothing.

    Repeat the command to resume it.

    \b
    robustlens certify robust.pt --arch wrn-16-1 --images pets --size 32 --samples 100 --count 4
    """
    from robustlens.cli.inputs import ImageOptions, ModelOptions

    smoothing, folder = Smoothing.checked(sigma, samples, alpha), Path(f"{stem_of(out)}.unfinished")
    loaded = ModelOptions(arch, factory, arguments, mean, std).load(model)
    image_options = ImageOptions(images, size, split, count, classes, head, restrict, first)
    network, data = image_options.prepare_for(loaded, model)
    result = rl.certify(
        network, data, **vars(smoothing), folder=folder, batch_size=batch_size, seed=seed
    )
    typer.echo(result.summary())
    rows = [
        [f"{row['eps']:g}", f"{row['accuracy']:.1f}", f"{row['attacked']:.1f}".replace("nan", "")]
        for row in result.to_frame().to_dict("records")
    ]
    print_columns([["radius", "% certified", "% under attack"], *rows])
    save(result, out)
    shutil.rmtree(folder)
