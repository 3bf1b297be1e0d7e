# This profile runs on one host with GPUs, and gives each job a GPU of its own. CUDA_VISIBLE_DEVICES
# limits the choice. With `--resources gpu=N` above your number of GPUs, jobs share them evenly.
__use_yte__: true
__definitions__:
  - import os
  - from robustlens.gpu_choice import visible_gpus

cores: all
resources:
  gpu: ?len(visible_gpus()) or os.cpu_count()
keep-going: true
rerun-incomplete: true
