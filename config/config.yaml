# yaml-language-server: $schema=config.schema.json

# Your settings. They are laid over scales/paper.yaml, where every key is explained, and over
# the chosen scale's own file. Any of them can be set here. The first line lets an editor complete
# and check them.

scale: demo # demo, small, long or paper

# Train every network this many times, and judge the claims over those seeds.
# seeds: 3

# A folder with dataset archives or unpacked datasets, which are used before any download.
# data_dir: ~/datasets

# For workflow/profiles/slurm.
# cluster:
#   partition: cpu
#   gpu_partition: gpu
#   account: my-group

# threats:
#   snow:
#     eps: 1

# plot:
#   colormap: viridis

# Your own models and images. Each figure becomes a target: `robustlens run my_figure`. Paths start
# at the folder that you run in. docs/own-figures.md explains them.
# own:
#   datasets:
#     pets: { path: pets, size: 32 } # SPLIT/CLASS/ or CLASS/ folders, or an .npz file
#   models:
#     robust: { checkpoint: robust.pt, arch: wrn-16-1 }
#     resnet:
#       checkpoint: resnet.pt
#       factory: torchvision.models:resnet18
#       arguments: { num_classes: 2 }
#       mean: [0.485, 0.456, 0.406]
#       std: [0.229, 0.224, 0.225]
#   figures:
#     my_figure:
#       kind: heatmap # or curves, bars, table, examples, channels, scatter, inversions
#       dataset: pets
#       panels:
#         - { rows: robust, columns: resnet }
#         - { rows: robust, columns: { model: robust, attack: linf } }
