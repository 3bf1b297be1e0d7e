"""Defines the commands that analyse a user's models directly, with no workflow and no config."""

import math
from pathlib import Path
from typing import Annotated

import typer

import robustlens as rl
from robustlens import bottleneck, similarity
from robustlens.activations import AUTO, BLOCKS_IF_LARGE, POOLS
from robustlens.cli.columns import print_columns
from robustlens.cli.model_options import (
    ATTACK,
    OWN,
    Arch,
    Arguments,
    Attack,
    BatchSize,
    Classes,
    Count,
    EvaluationBatch,
    Factory,
    First,
    Head,
    Images,
    Mean,
    Model,
    Out,
    Restrict,
    SecondModelOption,
    Size,
    Split,
    Std,
    names_of,
    option,
    save,
)
from robustlens.datasets import DEFAULT_IMAGES
from robustlens.runtime.hardware.memory import LARGEST_SIDE

LAYER = "A name, glob or type; or :blocks or :leaves. Repeat it for more. Large models show blocks."


def compare(
    model_a: Model,
    model_b: Annotated[str | None, typer.Argument(help="By default the first again.")] = None,
    *,
    images: Images,
    arch: Arch = None,
    factory: Factory = None,
    arguments: Arguments = None,
    mean: Mean = None,
    std: Std = None,
    arch_b: SecondModelOption = None,
    factory_b: SecondModelOption = None,
    arguments_b: SecondModelOption = None,
    mean_b: SecondModelOption = None,
    std_b: SecondModelOption = None,
    layer: Annotated[list[str] | None, option(LAYER)] = None,
    layer_b: Annotated[list[str] | None, option("The same for the second model.")] = None,
    attack: Annotated[str | None, option(f"Attack the second model's images. {ATTACK}")] = None,
    metric: Annotated[str, option(f"One of {', '.join(similarity.MEASURES)}.{OWN}")] = "cka",
    pool: Annotated[str, option(f"How to pool space or tokens: {', '.join(POOLS)}.")] = AUTO,
    size: Size = None,
    count: Count = DEFAULT_IMAGES,
    split: Split = "test",
    classes: Classes = None,
    head: Head = None,
    restrict: Restrict = False,
    batch_size: BatchSize = similarity.BATCH_SIZE,
    out: Out = Path("compare"),
) -> None:
    """Compare two networks' layers, and draw their similarities as a heatmap.

    A second checkpoint is built like the first, unless you give --arch-b or --factory-b.

    \b
    robustlens compare standard.pt robust.pt --arch wrn-16-1 --images pets --size 32
    robustlens compare robust.pt --arch wrn-16-1 --images pets --size 32 --attack linf
    """
    from robustlens.analyses.evaluation import attacked_images
    from robustlens.cli.inputs import ImageOptions, ModelOptions, make_attack, name_and_settings
    from robustlens.reporting.notes import baseline_note

    metric, metric_arguments = name_and_settings(metric)
    adversary = make_attack(attack) if attack else None
    labelled = bool(adversary and adversary.needs_labels)
    image_options = ImageOptions(images, size, split, count, classes, head, restrict)
    first = ModelOptions(arch, factory, arguments, mean, std)
    second = ModelOptions(arch_b, factory_b, arguments_b, mean_b, std_b)
    is_alone = not model_b and second == ModelOptions()
    a, data = b, data_b = image_options.prepare_for(
        first.load(model_a), model_a, labelled and is_alone
    )
    if not is_alone:
        loaded = second.load_second(model_b or model_a, first, model_a)
        b, data_b = image_options.prepare_for(loaded, model_b or model_a, labelled)
    default_layers = None if similarity.MEASURES.find(metric).of_logits else [BLOCKS_IF_LARGE]
    names = names_of([model_a, model_b]) if model_b else 2 * names_of([model_a])
    result = rl.compare(
        a,
        b,
        data,
        attacked_images(b, data_b, adversary) if adversary else None if is_alone else data_b,
        layer or default_layers,
        metric,
        batch_size,
        other_layers=layer_b,
        pool=pool,
        arguments=metric_arguments,
        names=(names[0], f"{names[1]} ({attack})" if attack else names[1]),
    )
    typer.echo(" ".join([f"Pooling: {result.pool}.", *baseline_note([result.baseline])]), err=True)
    save(result, out)


def evaluate(
    model: Model,
    *,
    images: Images,
    attack: Annotated[list[str], option(f"{ATTACK} Repeat it for more.")] = ["linf"],  # noqa: B006
    eps: Annotated[str | None, option("The budget of each attack that names none.")] = None,
    arch: Arch = None,
    factory: Factory = None,
    arguments: Arguments = None,
    mean: Mean = None,
    std: Std = None,
    size: Size = None,
    count: Count = DEFAULT_IMAGES,
    first: First = False,
    split: Split = "test",
    classes: Classes = None,
    head: Head = None,
    restrict: Restrict = False,
    batch_size: EvaluationBatch = None,
    out: Out = Path("evaluate"),
) -> None:
    """Measure a classifier's accuracy, on clean images and under attacks.

    \b
    robustlens evaluate robust.pt --arch wrn-16-1 --images pets --size 32 --attack linf --attack l2
    robustlens evaluate resnet.pt --factory torchvision.models:resnet18 --arguments num_classes=2 \\
        --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 --images pets --size 64 --eps 2/255
    """
    from robustlens.cli.inputs import ImageOptions, ModelOptions, make_attacks

    attacks = make_attacks([text for text in attack if text != "none"], eps)
    loaded = ModelOptions(arch, factory, arguments, mean, std).load(model)
    image_options = ImageOptions(images, size, split, count, classes, head, restrict, first)
    network, data = image_options.prepare_for(loaded, model)
    result = rl.evaluate(network, data, None, attacks, batch_size)
    rows = [
        [
            row["attack"],
            f"{row['accuracy']:.2f}",
            f"{row['low']:.1f}-{row['high']:.1f}",
            row["settings"] + _reached(row.get("reached", math.nan)),
        ]
        for row in result.to_frame().to_dict("records")
    ]
    print_columns([["attack", f"% of {len(data):,}", "95% interval", "settings"], *rows])
    if result.logits:
        typer.echo(f"Logits: {result.logits}.")
    save(result, out)


def _reached(share: float) -> str:
    """Return a note of how often a targeted attack reached its target class, if there is one."""
    return "" if math.isnan(share) else f" ({share:.1f}% of other classes' images reach it)"


def distill(
    model: Model,
    *,
    images: Images,
    layer: Annotated[str | None, option("Optional for our WRNs, VGGs and PreActResNets.")] = None,
    beta: Annotated[float, option("The weight of the information loss.")] = bottleneck.BETA,
    steps: Annotated[
        int, typer.Option(min=1, help="The steps in which a mask is fitted.")
    ] = bottleneck.STEPS,
    attack: Attack = None,
    arch: Arch = None,
    factory: Factory = None,
    arguments: Arguments = None,
    mean: Mean = None,
    std: Std = None,
    size: Size = None,
    count: Count = DEFAULT_IMAGES,
    split: Split = "test",
    classes: Classes = None,
    head: Head = None,
    restrict: Restrict = False,
    batch_size: BatchSize = bottleneck.BATCH_SIZE,
    out: Out = Path("distill"),
) -> None:
    """Split a layer's channels into robust and non-robust ones, for each image.

    \b
    robustlens distill robust.pt --arch wrn-16-1 --layer bn1 --images pets --size 32 --attack pgd
    """
    import torch

    from robustlens.analyses.evaluation import attacked_images
    from robustlens.analyses.image_loading import check_classes
    from robustlens.bottleneck.controls import wrong_labels
    from robustlens.cli.inputs import ImageOptions, ModelOptions, make_attack
    from robustlens.datasets.batching import ImageSource

    loaded = ModelOptions(arch, factory, arguments, mean, std).load(model)
    network, data = ImageOptions(images, size, split, count, classes, head, restrict).prepare_for(
        loaded, model
    )
    outputs = check_classes(network, ImageSource(data), data)
    inputs = attacked_images(network, data, make_attack(attack)) if attack else data
    wrong = wrong_labels(data.labels, outputs, torch.Generator().manual_seed(0))
    result, control = (
        rl.distill(network, layer, inputs, labels, beta, steps=steps, batch_size=batch_size)
        for labels in (data.labels, wrong)
    )
    shares = {
        "Correct from all channels": result.prediction == data.labels,
        "Correct from the robust ones": result.robust_prediction == data.labels,
        "Correct from the non-robust ones": result.non_robust_prediction == data.labels,
        "Channels that are robust": result.robust,
        "Control: a wrong label's mask yields that label": control.robust_prediction == wrong,
    }
    print_columns([name, f"{100 * share.float().mean():.1f}%"] for name, share in shares.items())
    save(result, out)


def layers(
    model: Model,
    *,
    size: Annotated[
        int | None,
        typer.Option(
            min=1, max=LARGEST_SIDE, help="The images' side. Default: the model's own, or 32."
        ),
    ] = None,
    layer: Annotated[list[str] | None, option("A name, glob or type; '*' adds blocks.")] = None,
    arch: Arch = None,
    factory: Factory = None,
    arguments: Arguments = None,
    out: Annotated[Path | None, option("Also write OUT.csv, OUT.pdf and OUT.png.")] = None,
) -> None:
    """List a network's layers in the order that it calls them.

    \b
    robustlens layers torchvision.models:resnet18 --size 224 --layer Conv2d --out layers
    """
    import torch

    from robustlens.analyses.layer_listing import list_layers
    from robustlens.cli.inputs import ModelOptions
    from robustlens.datasets.own.pictures import shape_of
    from robustlens.runtime.reading.inputs import check_takes
    from robustlens.runtime.reading.traits import traits_of

    network = ModelOptions(arch, factory, arguments).load(model)
    shape = shape_of(size or traits_of(network).cropping or 32)
    grey = torch.rand(2, 1, *shape, generator=torch.Generator().manual_seed(0))
    images = grey.repeat(1, 3, 1, 1)  # Grey images also suit a network with one input channel.
    check_takes(network, images, model)
    result = list_layers(network, images, layer)
    frame = result.to_frame().astype(str)
    print_columns([list(frame.columns), *frame.to_numpy()])
    if out:
        save(result, out)
