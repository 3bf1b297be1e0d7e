"""Times layer-against-layer similarity against other tools, with CKA on a GPU if there is one."""

import itertools
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from isolation import in_a_fresh_process
from race import Timing, distance_to_limit, race, report, some_images, some_network, target_here
from race_sizes import CHOSEN
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

from robustlens import load_model, specs
from robustlens.activations.matrices import read_matrix
from robustlens.datasets.images import Contents, write_dataset
from robustlens.datasets.public import digits
from robustlens.models.tensor_files import write_tensors
from robustlens.pipeline.planning.sizes import size_at
from robustlens.runtime.hardware.devices import best_device, to_float_images
from robustlens.runtime.modes import in_true_float32
from robustlens.runtime.sampling import deal_batches
from robustlens.storage import WEIGHTS

ARCH, IMAGES, BATCH = CHOSEN.compared, CHOSEN.compared_images, CHOSEN.compared_batch
RESNET, SAMPLED_PAIRS = "resnet-18", 24
PRETRAINED, LARGE_IMAGES = ("timm/resnet18.a1_in1k", "facebook/dinov2-small"), 256
LARGEST_ERROR = 1e-6
PEER_ERROR = 1e-3  # the peers work in float32, on uncentred features
PAIRS = list(itertools.combinations(range(6), 2))
PEER_PAIRS = [(0, 1), (2, 3), (4, 5)]  # Every pair costs a peer the same.


def two_networks():
    ours, *peers = race(our_pair, *(partial(peer, [(0, 1)]) for peer in PACKAGES.values()))
    exact = in_a_fresh_process(exact_pair)
    errors = [np.abs(timing.answer - exact).max() for timing in (ours, *peers)]
    report(
        f"CKA of two {ARCH} on {best_device()}, {IMAGES} images",
        *(ours, dict(zip(PACKAGES, peers, strict=True)), target_here(1.5, 1.5, 2)),
        "largest errors: ours {:.0e}, cka-pytorch {:.0e}, pytorch-cka {:.0e}".format(*errors),
        distance_to_limit(ours, {torch.float32: cka_operations(2)}),
    )
    # With few images in a batch, the unbiased estimate is a difference of nearly equal sums.
    assert errors[0] <= LARGEST_ERROR * max(256 / BATCH, 1), errors
    assert errors[1] <= PEER_ERROR * max(256 / BATCH, 1) ** 2, errors


def pretrained():
    ours, peer = race(our_pretrained, peer_pretrained)
    exact = in_a_fresh_process(exact_pretrained)
    errors = [np.abs(timing.answer - exact).max() for timing in (ours, peer)]
    report(
        f"CKA of the blocks of ResNet-18 and DINOv2, {LARGE_IMAGES} images",
        *(ours, {"cka-pytorch": peer}, 1),
        "largest errors: ours {:.0e}, cka-pytorch {:.0e}".format(*errors),
        distance_to_limit(ours, {torch.float32: in_a_fresh_process(pretrained_operations)}),
    )
    assert errors[0] <= LARGEST_ERROR, errors


def pretrained_operations():
    """Count the FLOP of the forward passes alone, since the blocks' Gram matrices cost little."""
    models, _, images, _ = pretrained_task()
    with FlopCounterMode(display=False) as counter:
        for model in models:
            model(images[:1])
    return len(images) * counter.get_total_flops()


def network(arch, seed=0):
    return some_network(arch, seed).to(best_device())


def pretrained_task():
    models = [load_model(f"hf://{name}").to(best_device()) for name in PRETRAINED]
    pixels, labels = map(torch.from_numpy, digits.generate(LARGE_IMAGES, 224, seed=0).train)
    blocks = [
        next(type(module) for module in model.modules() if type(module).__name__ == name)
        for model, name in zip(models, ("BasicBlock", "Dinov2Layer"), strict=True)
    ]
    return models, blocks, to_float_images(pixels).contiguous().to(best_device()), labels


def our_pretrained():
    from robustlens import compare

    models, (first, second), images, _ = pretrained_task()
    options = {"layers": first, "other_layers": second, "pool": "flatten"}
    return lambda: compare(*models, images, **options).values


def peer_pretrained():
    from cka_pytorch import CKACalculator

    models, blocks, images, labels = pretrained_task()
    calculator = partial(CKACalculator, *models, blocks, verbose=False)
    matrix = in_true_float32()(
        lambda: calculator().calculate_cka_matrix([(images, labels)], 1, epsilon=0)
    )
    return lambda: matrix().cpu().numpy()


def six_networks():
    in_a_fresh_process(store_six_networks)
    ours, *samples = race(our_stores, *(partial(peer, PEER_PAIRS) for peer in PACKAGES.values()))
    our_sample = ours.answer[list(map(PAIRS.index, PEER_PAIRS))]
    difference = np.abs(our_sample - samples[0].answer).max()
    peers = {
        f"{name}, extrapolated from {len(PEER_PAIRS)} pairs": replace(
            sample, seconds=sample.seconds * len(PAIRS) / len(PEER_PAIRS)
        )
        for name, sample in zip(PACKAGES, samples, strict=True)
    }
    report(
        "CKA of all 15 pairs of six networks, through the stores",
        *(ours, peers, 10),
        f"largest difference from cka-pytorch: {difference:.0e}",
        distance_to_limit(ours, {torch.float32: cka_operations(networks=6)}),
    )
    assert difference <= PEER_ERROR, difference


def subspaces():
    for metric in ("svcca", "procrustes"):
        ours, sample = race(partial(our_subspaces, metric), partial(plain_subspaces, metric))
        scores, widths = sample.answer
        difference = max(abs(ours.answer[pair] - score) for pair, score in scores.items())
        pairs = len(widths) * (len(widths) + 1) // 2
        peer = Timing(sample.seconds * pairs / len(scores), sample.gibibytes, None)
        operations = {
            torch.float32: IMAGES * size_at(RESNET, 32).flops,
            torch.float64: subspace_operations(widths, metric),
        }
        report(
            f"{metric} of all {pairs:,} layer pairs of a {RESNET}",
            *(ours, {f"NumPy, extrapolated from {len(scores)} pairs": peer}, 20),
            f"largest difference: {difference:.0e}",
            distance_to_limit(ours, operations),
        )
        assert difference <= LARGEST_ERROR, difference


def cka_operations(networks):
    """Count the FLOP of the forward passes, and of half of each layer's Gram matrix."""
    shape = size_at(ARCH, 32)
    return networks * IMAGES * (shape.flops + BATCH * shape.values)


def subspace_operations(widths, metric):
    """Count FLOP as Golub and Van Loan do: 9 n^3 for eigenvectors, 8/3 n^3 for singular values."""
    ranks = [min(width, 20 if metric == "svcca" else IMAGES - 1) for width in widths]
    per_layer = sum(
        IMAGES * min(IMAGES, width) * width + 9 * min(IMAGES, width) ** 3 for width in widths
    )
    pairs = itertools.combinations_with_replacement(ranks, 2)
    return per_layer + sum(
        2 * IMAGES * p * q + 8 / 3 * min(p, q) ** 2 * max(p, q) for p, q in pairs
    )


def loader():
    """Return the batches that robustlens uses, so that every tool estimates the same number."""
    images, labels = some_images(IMAGES)
    images = images.to(best_device())
    return [(images[rows], labels[rows]) for rows in deal_batches(IMAGES, BATCH, 1, seed=0)]


def leaves(model):
    return {name: module for name, module in model.named_modules() if not list(module.children())}


def our_pair():
    from robustlens import compare

    first, second, (images, _) = network(ARCH, 0), network(ARCH, 1), some_images(IMAGES)
    return lambda: compare(first, second, images, batch_size=BATCH).values


def cka_pytorch_pairs(pairs):
    from cka_pytorch import CKACalculator

    models = {seed: network(ARCH, seed) for seed in set(itertools.chain(*pairs))}
    batches, kinds = loader(), list({type(module) for module in leaves(models[0]).values()})

    @in_true_float32()
    def pair(first, second):
        calculator = CKACalculator(models[first], models[second], kinds, verbose=False)
        # The peer's default epsilon would spoil the layers that vary little.
        values = calculator.calculate_cka_matrix(batches, num_epochs=1, epsilon=0).cpu().numpy()
        calculator.reset()
        return values

    return lambda: np.stack([pair(*seeds) for seeds in pairs])


def pytorch_cka_pairs(pairs):
    from cka import compute_cka

    models = {seed: network(ARCH, seed) for seed in set(itertools.chain(*pairs))}
    batches, names = DataLoader(loader(), None), list(leaves(models[0]))
    options = {"layers": names, "model2_layers": names, "device": best_device(), "progress": False}

    @in_true_float32()
    def pair(first, second):
        return compute_cka(models[first], models[second], batches, **options)[0].cpu().numpy()

    return lambda: np.stack([pair(*seeds) for seeds in pairs])


PACKAGES = {"cka-pytorch": cka_pytorch_pairs, "pytorch-cka": pytorch_cka_pairs}


def tapped(model, images, reduce, kind=None):
    """Return `reduce` of the output of each module of the type `kind`, or else of each leaf."""
    outputs, of_kind = [], [module for module in model.modules() if type(module) is kind]
    hooks = [
        module.register_forward_hook(
            lambda _m, _i, output: outputs.append(reduce(output.flatten(1)))
        )
        for module in (of_kind if kind else leaves(model).values())
    ]
    with torch.no_grad(), in_true_float32():
        model(images.to(best_device()))
    for hook in hooks:
        hook.remove()
    return outputs


def plain_gram(features):
    rows = features.double()
    return (rows @ rows.T).cpu()


def exact_pair():
    return exact_cka([network(ARCH, seed) for seed in (0, 1)], [images for images, _ in loader()])


def exact_pretrained():
    models, blocks, images, _ = pretrained_task()
    return exact_cka(models, [images], blocks)


def exact_cka(models, batches, kinds=(None, None)):
    """Return CKA by Song et al. 2012, equation 5, in float64 on the plain networks' activations."""
    hsic = 0
    for images in batches:
        first, second = (
            tapped(model, images, plain_gram, kind)
            for model, kind in zip(models, kinds, strict=True)
        )
        count = len(images)
        hollow = torch.stack(first + second) * (1 - torch.eye(count))
        flat, rows, totals = hollow.flatten(1), hollow.sum(2), hollow.sum((1, 2))
        hsic += flat @ flat.T + totals.outer(totals) / ((count - 1) * (count - 2))
        hsic -= 2 * rows @ rows.T / (count - 2)
    norms, split = hsic.diagonal().sqrt(), len(first)
    return (hsic / norms.outer(norms))[:split, split:].numpy()


def stored_models():
    recipe = specs.Recipe(1, 1, "cosine", 0, 0, 0, 1)
    data = specs.Dataset("digits")
    return [specs.Model(data, ARCH, recipe, specs.Objective(), 1, seed) for seed in range(6)]


def store_six_networks():
    images, labels = some_images(IMAGES)
    split = (255 * images).round().byte().permute(0, 2, 3, 1).numpy(), labels.numpy()
    data = stored_models()[0].dataset
    write_dataset(data.path, Contents(split, split, tuple("0123456789"), False), data.to_json())
    for model in stored_models():
        weights = network(ARCH, model.seed).state_dict()
        write_tensors(model.folder / WEIGHTS, weights, {"arch": ARCH})


def our_stores():
    from robustlens.pipeline.stages import compare_layers, extract_activations

    shutil.rmtree(specs.RESULTS / "activations", ignore_errors=True)
    stores = [specs.Extraction(model, IMAGES, BATCH) for model in stored_models()]
    comparisons = [specs.Comparison((stores[a],), (stores[b],)) for a, b in PAIRS]

    def work():
        for store in stores:
            extract_activations.run(store)
        for comparison in comparisons:
            compare_layers.run(comparison)
        return np.stack([read_matrix(comparison.path).values for comparison in comparisons])

    return work


def our_subspaces(metric):
    from robustlens import compare

    model, (images, _) = network(RESNET), some_images(IMAGES)
    return lambda: compare(model, model, images, metric=metric, batch_size=BATCH).values


def plain_subspaces(metric):
    """Return work that scores a sample of layer pairs in NumPy, reusing nothing between pairs.

    Thin SVDs avoid the features-by-features matrix.
    """
    layers = tapped(network(RESNET), some_images(IMAGES)[0], lambda rows: rows.cpu().numpy().copy())
    everything = list(itertools.combinations_with_replacement(range(len(layers)), 2))
    # The sample is evenly spaced by cost, so that its mean cost is that of all pairs.
    everything.sort(key=lambda pair: sum(layers[index].shape[1] for index in pair))
    pairs = [
        everything[int((n + 0.5) * len(everything) / SAMPLED_PAIRS)] for n in range(SAMPLED_PAIRS)
    ]

    def factor(layer):
        centred = layer - layer.mean(0, dtype=np.float64)
        basis, strengths, _ = np.linalg.svd(centred / np.linalg.norm(centred), full_matrices=False)
        return basis[:, :20] if metric == "svcca" else basis * strengths

    def score(first, second):
        values = np.linalg.svdvals(factor(layers[first]).T @ factor(layers[second]))
        return values.mean() if metric == "svcca" else 2 * values.sum()

    return lambda: ({pair: score(*pair) for pair in pairs}, [layer.shape[1] for layer in layers])
