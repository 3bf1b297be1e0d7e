# One host with GPUs: each job gets one of its own. CUDA_VISIBLE_DEVICES limits the choice, and
# `--resources gpu=N` with more than you have lets jobs share them evenly.
__use_yte__: true
__definitions__:
  - import os
  - from robustlens.cards import visible_cards

cores: all
resources:
  gpu: ?len(visible_cards()) or os.cpu_count()
keep-going: true
rerun-incomplete: true
