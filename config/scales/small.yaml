# This scale trains narrow networks briefly, on the real datasets. It keeps the paper's budgets and
# evaluation attacks.

device: auto

threats:
  linf:
    training: { steps: 2, step_size: null } # null derives the step size from eps
  l2:
    training: { steps: 2, step_size: null }
  jpeg:
    training: { steps: 2, step_size: 3.2 } # Two steps cover as much as the paper's four.
  gabor:
    training: { steps: 2, step_size: 0.16 }
  snow:
    training: { steps: 2 } # The step size stays, since a longer step makes heavier snow.

datasets:
  allow_samples: true

large_images:
  archive: 160
  size: 64
  linf:
    training: { steps: 2, step_size: null }

networks:
  depth: 16
  width: 1
  method_width: 1
  all_widths: [1, 2, 3]
  shown_widths: [1, 2]
  resnets: [resnet-18-w32, resnet-50-w16]

training:
  epochs: 4
  batch_size: 128
  schedule: one-cycle
  learning_rate: 0.2
  weight_decay: 0.0005
  clean_weight: 0
  clean_start: 0.25
  validation_images: 512
  keep_epochs: all

resnet_training:
  epochs: 12
  learning_rate: 0.05

evaluation:
  test_images: 2048
  train_images: 1000

similarity:
  batch_size: 512
  passes: 1
  subspace_images: 512
  dynamics_images: 1024

sweeps:
  budget_factors: [0.5, 1, 2]
  freeze_epochs: [1, 2, 3]

robustbench:
  stand_ins: true

bottleneck:
  datasets: [cifar10]
  networks: [vgg-16-w16, ib-wrn-16-1]
  images: 1000
  attack_images: 256
  training:
    epochs: 4
    batch_size: 128
    schedule: one-cycle
    learning_rate: 0.1
    momentum: 0.9
    weight_decay: 0.0005
    standard_weight_decay: 0.0005
    attack_steps: 2
    clean_start: 0.25
    validation_images: 512

fast:
  images: 1000

pretrained:
  images: 64
  steps: 5
  probe_images: 300
