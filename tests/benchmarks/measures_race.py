"""Times all Gram measures of two wide layers against NumPy code written from their definitions."""

import numpy as np
from race import race, report
from scipy.spatial.distance import squareform
from scipy.stats import spearmanr

from robustlens.similarity import measures

IMAGES, FEATURES, K = 512, 4096, 10
LARGEST_ERROR = 1e-3  # relative; ours start from float32 products, and neighbours may nearly tie


def main():
    ours, plain = race(our_measures, plain_measures, runs=1)
    errors = {name: abs(value / plain.answer[name] - 1) for name, value in ours.answer.items()}
    report(
        f"{len(errors)} measures of {IMAGES} images with {FEATURES} features",
        *(ours, {"NumPy, one by one": plain}, 20),
        f"largest relative difference: {max(errors.values()):.0e} ({max(errors, key=errors.get)})",
    )
    assert max(errors.values()) <= LARGEST_ERROR, errors


def layers():
    random = np.random.RandomState(0)
    shared = random.randn(IMAGES, 32)
    mixed = (shared @ random.randn(32, FEATURES) + 4 * random.randn(IMAGES, FEATURES) for _ in "xy")
    return [
        (scale * layer).clip(0).astype(np.float32)
        for scale, layer in zip((2e-3, 3e-3), mixed, strict=True)
    ]


def our_measures():
    """Return our work, which includes the shuffled baselines that the plain code leaves out."""
    x, y = layers()
    return lambda: {name: float(value) for name, value in measures(x, y).items()}


def plain_measures():
    x, y = (layer.astype(np.float64) for layer in layers())
    return lambda: {name: float(plain(x, y)) for name, plain in PLAIN.items()}


def on_both(derive, compare):
    return lambda x, y: compare(derive(x), derive(y))


def centred(x):
    return x - x.mean(0)


def unit_rows(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def gram(x):
    return x @ x.T


def distances(x):
    squares = np.square(x).sum(1)
    return np.sqrt((squares + squares[:, None] - 2 * gram(x)).clip(0)) * (1 - np.eye(len(x)))


def cosine(a, b):
    return np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


def gap(a, b):
    return abs(a - b)


def hsic(a, b):
    a, b, n = a - np.diag(a.diagonal()), b - np.diag(b.diagonal()), len(a)
    return np.trace(a @ b) + a.sum() * b.sum() / (n - 1) / (n - 2) - 2 * (a @ b).sum() / (n - 2)


def alignment(a, b):
    return hsic(a, b) / np.sqrt(hsic(a, a) * hsic(b, b))


def neighbours(nearness, count=K):
    return np.argsort(-nearness + np.diag(np.full(len(nearness), np.inf)), 1)[:, :count]


def links(nearness, count=K):
    return np.eye(len(nearness))[neighbours(nearness, count)].sum(1)


def over_neighbours(score):
    """Return a measure that averages `score` over the images.

    `score` takes an image's two lists of neighbours, and its two rows of cosines.
    """

    def measure(x, y):
        a, b = gram(unit_rows(x)), gram(unit_rows(y))
        return np.mean(list(map(score, neighbours(a).tolist(), neighbours(b).tolist(), a, b)))

    return measure


def rank_similarity(a, b, *_):
    ranks = [(a.index(image) + 1, b.index(image) + 1) for image in {*a} & {*b}]
    best = sum(1 / rank for rank in range(1, len(ranks) + 1)) or 1
    return sum(2 / ((1 + abs(u - v)) * (u + v)) for u, v in ranks) / best


def cknna(a, b):
    own, other = links(a), links(b)
    scale = hsic(own * a, own * a) * hsic(other * b, other * b)
    return hsic(own * other * a, own * other * b) / np.sqrt(scale)


def weighted_heat_trace(x):
    near, times = links(-distances(x), 5), np.logspace(-1, 1, 256)
    near = np.maximum(near, near.T)
    values = np.linalg.eigvalsh(np.eye(len(x)) - near / np.sqrt(np.outer(near.sum(0), near.sum(0))))
    return 1e6 * np.exp(-2 * (times + 1 / times)) * np.exp(-np.outer(times, values)).mean(1)


def fit(x, y):
    """Return the normalised nuclear norm of X'Y, a features-by-features matrix, as ReSi does."""
    x, y = centred(x), centred(y)
    return np.linalg.norm(x.T @ y, "nuc") / np.linalg.norm(x) / np.linalg.norm(y)


def size_and_shape(x, y):
    a, b = np.linalg.norm(centred(x)), np.linalg.norm(centred(y))
    return np.sqrt(a**2 + b**2 - 2 * a * b * fit(x, y))


def aligned_cosine(x, y):
    left, _, right = np.linalg.svd(x.T @ y)
    return (unit_rows(x @ left @ right) * unit_rows(y)).sum(1).mean()


PLAIN = {
    "cka": on_both(gram, alignment),
    "cka-biased": on_both(lambda x: gram(centred(x)), cosine),
    "jaccard": over_neighbours(lambda a, b, *_: len({*a} & {*b}) / len({*a, *b})),
    "mutual-knn": over_neighbours(lambda a, b, *_: len({*a} & {*b}) / K),
    "cknna": on_both(lambda x: gram(unit_rows(x)), cknna),
    "rank-similarity": over_neighbours(rank_similarity),
    "second-order-cosine": over_neighbours(
        lambda a, b, x, y: cosine(1 - x[sorted({*a, *b})], 1 - y[sorted({*a, *b})])
    ),
    "distance-correlation": on_both(
        lambda x: centred(centred(distances(x)).T), lambda a, b: np.sqrt(cosine(a, b))
    ),
    "distance-correlation-unbiased": on_both(distances, alignment),
    "rsa": on_both(
        lambda x: squareform(np.corrcoef(x), checks=False), lambda a, b: spearmanr(a, b)[0]
    ),
    "rsm-difference": on_both(distances, lambda a, b: np.linalg.norm(a - b, 2)),
    "imd": on_both(weighted_heat_trace, lambda a, b: gap(a, b).max()),
    "magnitude-difference": on_both(lambda x: np.linalg.norm(x.mean(0)), gap),
    "concentricity-difference": on_both(
        lambda x: (unit_rows(x) @ unit_rows(x.mean(0)[None]).T).mean(), gap
    ),
    "uniformity-difference": on_both(lambda x: np.log(np.exp(-2 * distances(x) ** 2).mean()), gap),
    "angular-shape": lambda x, y: np.arccos(fit(x, y)),
    "orthogonal-procrustes": lambda x, y: np.sqrt(2 - 2 * fit(x, y)),
    "size-and-shape": size_and_shape,
    "aligned-cosine": aligned_cosine,
}
