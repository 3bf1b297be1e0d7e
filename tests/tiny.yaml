# Laid over the demo scale, this builds anything in seconds. Nothing learns.
threats:
  linf: { evaluation: { steps: 2, step_size: null } }
  l2: { evaluation: { steps: 2, step_size: null } }
  jpeg: { evaluation: { steps: 2 } }
  gabor: { evaluation: { steps: 2 } }
  snow: { evaluation: { steps: 2 } }
datasets: { digits: 96 }
large_images: { size: 32, linf: { evaluation: { steps: 2, step_size: null } } }
networks:
  depth: 10
  all_widths: [1, 2]
  shown_widths: [1, 2]
  resnets: [resnet-18-w4, resnet-50-w4]
training: { epochs: 3, batch_size: 32, validation_images: 16 }
resnet_training: { epochs: 2 }
evaluation: { test_images: 48, train_images: 20, apgd_steps: 4 }
similarity:
  { batch_size: 24, subspace_images: 64, dynamics_images: 24, dynamics_batch_size: 24 }
sweeps: { budget_factors: [0.5, 1], repeats: 2, freeze_epochs: [1, 2] }
bottleneck:
  networks: [vgg-16-w4, ib-wrn-10-1]
  methods: [pgd, mart]
  betas: [0.03, 3]
  steps: 30
  images: 24
  attack_images: 24
  inversion_steps: 2
  training: { epochs: 2, validation_images: 16 }
  attacks: { pgd_steps: 3, auto_steps: 2, square_queries: 4, cw_steps: 4, c_sweep: [0.1, 10] }
  logit_scales: [0.5, 4]
  converged: { steps: 4, c_sweep: [1] }
fast: { network: wrn-10-1, train: { epochs: 2 }, standard_epochs: 2, images: 8 }
