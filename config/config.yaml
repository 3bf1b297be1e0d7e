# Your settings. They are laid over scales/paper.yaml and then the chosen scale's own file, where
# every key is explained. Any of them can be set here.

scale: demo # demo, small or paper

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
