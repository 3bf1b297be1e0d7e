# Generated digits stand in for every dataset, so that you can see the pipeline work in minutes.
# Results at this scale are no evidence for or against any claim.

device: auto

threats:
  linf:
    training: { steps: 2, step_size: null } # null derives the step size from eps
  l2:
    training: { steps: 2, step_size: null }
  jpeg:
    training: { steps: 2, step_size: 3.2 }
  gabor:
    eps: 40 # The paper's Gabor and Snow budgets are too large for such briefly trained networks.
    training: { steps: 2, step_size: 0.16 }
  snow:
    eps: 0.15
    training: { steps: 2 } # The step size stays, since a longer step makes heavier snow.

datasets:
  digits: 1280
  allow_samples: true

large_images:
  archive: null # Your own figures get the 160-pixel archive, unless you have only the 320 one.
  size: 32
  linf:
    training: { steps: 2, step_size: null }

networks:
  depth: 16
  width: 1
  method_width: 1
  all_widths: [1, 2, 3]
  shown_widths: [1, 2]
  resnets: [resnet-18-w16, resnet-50-w8]

training:
  epochs: 4
  batch_size: 16
  schedule: one-cycle
  weight_decay: 0.0005
  clean_start: 0.5
  validation_images: 64
  keep_epochs: all

resnet_training:
  epochs: 6
  learning_rate: 0.03

evaluation:
  test_images: 256
  train_images: 256
  apgd_steps: 20

similarity:
  batch_size: 128
  passes: 1
  subspace_images: 256
  dynamics_images: 128
  dynamics_batch_size: 128

sweeps:
  budget_factors: [0.5, 1, 1.5]
  freeze_epochs: [1, 2, 3]

robustbench:
  stand_ins: true

bottleneck:
  datasets: [cifar10]
  networks: [vgg-16-w8, ib-wrn-16-1]
  betas: [0.03, 0.3, 3]
  images: 128
  attack_images: 48
  inversion_steps: 128
  training:
    epochs: 16 # The WideResNet with dropout learns slowly.
    batch_size: 16
    schedule: one-cycle
    learning_rate: 0.05
    momentum: 0.9
    weight_decay: 0.0005
    standard_weight_decay: 0.0005
    attack_steps: 2
    clean_start: 0.5
    validation_images: 64
  attacks:
    auto_steps: 10
    square_queries: 100
    cw_steps: 50
    c_sweep: [0.1, 1, 10]
  logit_scales: [0.125, 0.25, 0.5, 1, 2]
  converged: { steps: 100, step_size: 0.02, c_sweep: [1, 10] }

fast:
  network: wrn-16-1
  train: { epochs: 4, batch_size: 16, learning_rate: 0.1 }
  standard_epochs: 4
  images: 48

pretrained:
  images: 64
  steps: 5
  probe_images: 300
