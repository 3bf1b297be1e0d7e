# The published numbers that our results are compared with. Accuracies are in percent. All but
# `fast` are from Cianfarani et al. 2022 (arXiv 2206.09868).

# Table 2 of the appendix: a WRN-28-10 for each threat model. A row has the clean accuracy on
# training and on validation images, and then the accuracy under attack on each.
table2:
  none: [100.00, 94.92]
  linf: [100.00, 86.36, 99.03, 46.34]
  l2: [100.00, 86.49, 99.40, 45.76]
  jpeg: [100.00, 84.65, 91.98, 45.52]
  gabor: [100.00, 93.12, 99.83, 92.47]
  snow: [100.00, 90.23, 95.72, 67.35]

# Table 3 of the appendix: WRN-28-N for each width N, with the columns of Table 2.
table3:
  1: { standard: [99.68, 91.23], robust: [89.21, 82.39, 50.90, 42.92] }
  2: { standard: [99.97, 93.44], robust: [97.73, 84.91, 66.91, 44.02] }
  3: { standard: [99.99, 94.18], robust: [99.72, 85.53, 80.78, 43.74] }
  4: { standard: [100.00, 94.33], robust: [99.98, 85.46, 89.64, 44.13] }
  5: { standard: [100.00, 94.66], robust: [100.00, 85.97, 93.42, 45.38] }
  6: { standard: [100.00, 94.86], robust: [100.00, 86.40, 95.79, 45.70] }
  7: { standard: [100.00, 94.59], robust: [100.00, 86.87, 97.38, 46.79] }
  8: { standard: [100.00, 94.50], robust: [100.00, 86.90, 98.24, 47.15] }
  9: { standard: [100.00, 94.98], robust: [100.00, 87.39, 98.68, 48.11] }
  10: { standard: [100.00, 94.92], robust: [100.00, 87.59, 98.90, 48.89] }

# Mean CKA values that the paper does not print. They were read, to about 0.01, off the colours of
# the WRN-28-4 heatmap in the README of inspire-group/robust_representation_similarity.
heatmap:
  standard_apart: 0.35 # between layers that are at least a quarter of the network apart
  robust_apart: 0.60
  across: 0.43 # between all layers of the standard network and all layers of the robust one

# Wong et al. 2020: the accuracy on clean images, and under PGD-50 with ten restarts.
fast:
  # PreActResNet-18 after 15 epochs, from an author's run in the issue tracker of
  # locuslab/fast_adversarial.
  cifar10: [79.54, 44.90]
  # The released network's clean accuracy, and the authors' mean over seeds under attack.
  mnist: [98.50, 86.21]
