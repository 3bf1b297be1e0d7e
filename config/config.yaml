# yaml-language-server: $schema=config.schema.json

# Your settings. They override those of the chosen scale. The manual's Config reference explains
# every key, as does scales/paper.yaml in a clone. The first line lets an editor check them.

scale: demo # demo, small, long or paper

# Train every network this many times, and judge the claims over those seeds.
# seeds: 3

# A folder with dataset archives or unpacked datasets, which are used before any download.
# data_dir: ~/datasets

# For --profile slurm.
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
# at the folder that you run in. See "Make figures and tables" in the manual.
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
#       kind: heatmap # or curves, bars, table, audit, matrix, examples, channels, scatter, inversions
#       dataset: pets
#       panels:
#         - { rows: robust, columns: resnet }
#         - { rows: robust, columns: { model: robust, attack: linf } }
