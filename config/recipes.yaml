# Published recipes, for `train: {recipe: NAME}`. Each has the keys of `train`, and your config may
# add more. docs/training.md names their papers and networks.
recipes:
  fast: &fast
    loss: fast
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
  n-fgsm: { <<: *fast, loss: n-fgsm, epochs: 30 }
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
    validation_images: 1000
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
    held_out: 1000
  awp: { <<: *rice, loss: awp }
