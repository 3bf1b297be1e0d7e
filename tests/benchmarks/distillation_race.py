"""Times Algorithm 1 of Kim et al. 2021 on stored VGG-16 features, in batches and image by image.

Both sides run on the CPU, and both are timed while they draw their noise.
"""

import torch
import torch.nn.functional as F
from isolation import in_a_fresh_process
from race import race, report, some_images, some_network

from robustlens.bottleneck import BATCH_SIZE, STEPS
from robustlens.bottleneck.distillation import fit_sigma, noise_for
from robustlens.bottleneck.split import Split
from robustlens.models.networks.building import build

IMAGES, BETA, STORE = 512, 0.3, "features.pt"
AGREEMENT = 0.999  # rounding can move a channel across a ReLU's kink, and then across the threshold


def main():
    in_a_fresh_process(store_features)
    ours, peer = race(together, one_at_a_time)
    agreement = (ours.answer == peer.answer).mean()
    report(
        f"Distillation of {IMAGES} images from stored VGG-16 features",
        *(ours, {"one image at a time": peer}, 20),
        f"masks agree in {agreement:.4%} of the channels; {peer.answer.mean():.1%} are robust",
    )
    assert agreement >= AGREEMENT, agreement


def store_features():
    model, (images, labels) = some_network("vgg-16"), some_images(IMAGES)
    # These weights are as large as a trained network's, so the masks are neither empty nor full.
    torch.nn.init.normal_(model.fc.weight, std=0.1)
    torch.nn.init.constant_(model.block5.bn3.weight, 0.3)
    with torch.no_grad():
        torch.save(
            (model.fc.state_dict(), Split.at(model, None).body(images), images, labels), STORE
        )


def stored():
    model, (classifier, *rest) = build("vgg-16").requires_grad_(False), torch.load(STORE)
    model.fc.load_state_dict(classifier)
    return model, *rest


def masks(sigma, features):
    return (sigma**2 > features.var((2, 3)).amax(1, keepdim=True)).numpy()


def together():
    model, features, images, labels = stored()
    head = model.heads_after["block5.bn3"]
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # its imports are not timed

    def fit(rows):
        noise = noise_for(images[rows], features.shape[1], STEPS, seed=0)
        return fit_sigma(features[rows], head, labels[rows], BETA, noise)

    batches = torch.arange(IMAGES).split(BATCH_SIZE)
    return lambda: masks(torch.cat([fit(rows) for rows in batches]), features)


def one_at_a_time():
    model, features, images, labels = stored()
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # its imports are not timed

    def fit(row):
        z, variance = features[row : row + 1], features[row].var((1, 2))
        raw = torch.zeros(len(variance), requires_grad=True)
        adam = torch.optim.Adam([raw], 0.1)
        for draw in noise_for(images[row : row + 1], len(variance), STEPS, seed=0)[:, 0]:
            sigma = F.softplus(raw)
            noisy = z + (sigma * draw)[:, None, None]
            logits = model.fc(F.max_pool2d(noisy.relu(), 2).mean((2, 3)))
            tolerated = sigma**2 + 1e-10
            divergence = 0.5 * (variance / tolerated + (tolerated / (variance + 1e-10)).log() - 1)
            adam.zero_grad()
            (F.cross_entropy(logits, labels[row : row + 1]) + BETA * divergence.mean()).backward()
            adam.step()
        return F.softplus(raw.detach())

    return lambda: masks(torch.stack([fit(row) for row in range(IMAGES)]), features)
