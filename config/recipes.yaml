# Named sets of training settings, for `train: {recipe: NAME}`. A recipe has the keys of `train`.
# Your config may add more recipes. docs/training.md names each recipe's paper and network.
recipes:
  fast: &fast
    loss: fast
    arguments: { clamp_start: true }
    eps: 8/255
    steps: 10
    clean_start: 0
    epochs: 15
    batch_size: 128
    schedule: triangle
    learning_rate: 0.2
    momentum: 0.9
    lowest_momentum: 0.8
    weight_decay: 0.0005
    held_out: 1000 # Single-step training can overfit catastrophically, so the best epoch is kept.
  n-fgsm: { <<: *fast, loss: n-fgsm, arguments: {}, epochs: 30 }
  fast-mnist:
    loss: fast
    eps: 0.3
    steps: 10
    clean_start: 0
    epochs: 10
    batch_size: 100
    optimiser: adam
    schedule: early-triangle
    learning_rate: 0.005
    momentum: 0.9
    weight_decay: 0
    augment: false
    held_out: 1000
    validation_images: 1000
  pgd-mnist: # Our own recipe, which trains a deep network on two CPU cores.
    loss: pgd
    eps: 0.3
    steps: 5
    step_size: 0.1
    eps_warm_up: 0.3 # A narrow network that starts at the full budget may never begin to learn.
    clean_weight: 0
    clean_start: 0
    epochs: 4
    batch_size: 64
    optimiser: adam
    schedule: early-triangle
    learning_rate: 0.005
    momentum: 0.9
    weight_decay: 0
    augment: false
    validation_images: 500
  early-stopping: &rice
    loss: pgd
    eps: 8/255
    steps: 10
    step_size: 2/255
    clean_weight: 0
    clean_start: 0
    epochs: 200
    batch_size: 128
    schedule: tenths
    learning_rate: 0.1
    momentum: 0.9
    weight_decay: 0.0005
    padding: reflect
    held_out: 1000
  awp: { <<: *rice, loss: awp }
  wang-2023:
    loss: trades
    arguments: { divergence_weight: 5, start: anywhere }
    eps: 8/255
    steps: 10
    step_size: 2/255
    attack_mode: batch
    clean_start: 0
    label_smoothing: 0.1
    extra: { dataset: generated, share: 0.7 }
    epochs: 400
    batch_size: 512
    schedule: cosine-cycle
    learning_rate: 0.2
    momentum: 0.95
    lowest_momentum: 0.85
    nesterov: true
    weight_decay: 0.0005
    no_decay: norms
    averaging: 0.995
    held_out: 1024
  singh-2023:
    loss: apgd
    eps: 4/255
    steps: 2
    clean_start: 0
    label_smoothing: 0.1
    cutmix: true
    mixup: 0.8
    rand_augment: 9
    erasing: 0.25
    epochs: 300
    batch_size: 640
    optimiser: adamw
    schedule: cosine
    warm_up: 20/300
    learning_rate: 0.001
    momentum: 0.9
    second_beta: 0.95
    weight_decay: 0.05
    no_decay: biases
    averaging: 0.9999
