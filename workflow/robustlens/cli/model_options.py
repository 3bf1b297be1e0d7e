"""Defines the options and the output that the commands which analyse a user's models share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from robustlens.attacks import ATTACKS
from robustlens.models.loading.hub import is_pretrained

if TYPE_CHECKING:
    from robustlens.analyses.results import Findings


def option(text: str, *names: str) -> typer.models.OptionInfo:
    """Return a Typer option whose help is `text`."""
    return typer.Option(*names, help=text)  # type: ignore[no-any-return]


MODEL = (
    "A safetensors or PyTorch file; hf://OWNER/NAME, or a folder that timm or transformers saved; "
    "or module:function, if that returns trained weights."
)
OWN = " Or your own, as module:name."
ATTACK = f"One of {', '.join(ATTACKS)}.{OWN} Settings follow, as in autoattack:eps=2/255,steps=50."
EVALUATION_BATCH = "Images in a batch. Other than the default, it changes the random draws."

Model = Annotated[str, typer.Argument(help=MODEL)]
Arch = Annotated[str | None, option("A known architecture, such as wrn-28-10.")]
Factory = Annotated[str | None, option("module:function that builds the network.")]
Arguments = Annotated[str | None, option("The factory's arguments, as num_classes=10,width=2.")]
Mean = Annotated[str | None, option("Subtracted from pixels in [0, 1], as 0.485,0.456,0.406.")]
Std = Annotated[str | None, option("The standard deviations that then divide the pixels.")]
SecondModelOption = Annotated[str | None, option("The same for the second model, if it differs.")]
Images = Annotated[Path, option("Class folders, an .npz file, or CIFAR-10's binary folder.")]
Size = Annotated[int | None, typer.Option(min=1, help="Resize each image's central square to it.")]
Count = Annotated[int, typer.Option(min=1, help="The most images to use: a fixed random subset.")]
First = Annotated[bool, option("Take the first images instead, as RobustBench does.", "--first")]
Seed = Annotated[int, typer.Option(min=0, help="The seed of the random draws.")]
Split = Annotated[str, option("test, val or train. Without test images, val is used.")]
Classes = Annotated[
    str | None, option("The model's classes in order, as cat,dog; or outputs, as cat=281,dog=207.")
]
Head = Annotated[
    str | None,
    option("linear fits a probe to the training images. zero-shot asks a CLIP or SigLIP."),
]
Restrict = Annotated[bool, option("Keep only the logits of the images' classes.", "--restrict")]
Out = Annotated[Path, option("OUT.csv, OUT.pdf and OUT.png are written.")]
BatchSize = Annotated[int, typer.Option(min=1, help="Lower it if memory runs out.")]
EvaluationBatch = Annotated[int | None, typer.Option(min=1, help=EVALUATION_BATCH)]
Attack = Annotated[str | None, option(f"Attack the images first. {ATTACK}")]


def names_of(models: list[str]) -> list[str]:
    """Return the shortest names that tell the models apart.

    The first of these that works is used: file names, folder names, full paths, numbered file
    names.
    """
    stems = [
        Path(model).name
        if is_pretrained(model)
        else model.rpartition(":")[2]
        if ":" in model
        else Path(model).stem
        for model in models
    ]
    for names in (stems, [Path(model).parent.name for model in models], models):
        if len(set(names)) == len(models) and all(names):
            return names
    return [f"{stem} ({number})" for number, stem in enumerate(stems, 1)]


def stem_of(out: Path) -> Path:
    """Return the value of --out without the suffix of an output format, if it has such a suffix."""
    return out.with_suffix("") if out.suffix.lower() in (".csv", ".pdf", ".png", ".html") else out


def save(result: "Findings", out: Path) -> None:
    """Write the result's files, and print their paths."""
    announce(result.save(stem_of(out)))


def announce(paths: list[Path]) -> None:
    """Print the paths of the files that were written, on standard error."""
    typer.echo(f"Wrote {', '.join(map(str, paths))}.", err=True)
