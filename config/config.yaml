# yaml-language-server: $schema=config.schema.json

# Your settings, which override those of the chosen scale. Every key is explained in the manual's
# Config reference and, in a clone, in scales/paper.yaml. The first line of this file names the
# schema, with which an editor can check your settings.

scale: demo # demo, small, long or paper

# Train every network this many times, and judge the claims over those seeds.
# seeds: 3

# A folder of dataset archives or unpacked datasets. It is searched before anything is downloaded.
# data_dir: ~/datasets

# What jobs ask Slurm for when you run with --profile slurm.
# cluster:
#   partition: cpu
#   gpu_partition: gpu
#   account: my-group

# threats:
#   snow:
#     eps: 1

# plot:
#   colormap: viridis

# Your own images, models and figures. Each figure becomes a target: `robustlens run my_figure`.
# Paths are relative to the folder that you run in. "Make figures and tables" in the manual explains
# the keys, and lists every kind of figure.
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
#       kind: heatmap # or another kind, such as curves, bars, table, audit or matrix
#       dataset: pets
#       panels:
#         - { rows: robust, columns: resnet }
#         - { rows: robust, columns: { model: robust, attack: linf } }
