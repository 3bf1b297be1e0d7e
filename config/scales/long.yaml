# This scale is for the claims about overfitting, width and the course of training. Its networks
# overfit, since they train for 50 epochs on few images without augmentation. Their widths are a
# factor of 5 apart.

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
  cifar10_train_images: 5000
  allow_samples: true

large_images:
  archive: 160
  size: 64
  linf:
    training: { steps: 2, step_size: null }

networks:
  depth: 10
  width: 5
  method_width: 5
  all_widths: [1, 5]
  shown_widths: [1, 5]
  resnets: [resnet-18-w32, resnet-50-w16]

training: # The schedule, the learning rate and the weight decay are those of the paper scale.
  epochs: 50
  batch_size: 64
  augment: false
  clean_weight: 0
  validation_images: 512
  keep_epochs: all

resnet_training:
  learning_rate: 0.05

evaluation:
  test_images: 2048
  train_images: 1000

similarity:
  batch_size: 512
  passes: 1
  subspace_images: 512
  dynamics_images: 256
  dynamics_batch_size: 64

sweeps:
  budget_factors: [1, 1.5]
  freeze_epochs: [1, 10, 20]

robustbench:
  stand_ins: true

bottleneck:
  datasets: [cifar10]
  networks: [vgg-16-w16, ib-wrn-16-1]
  images: 1000
  attack_images: 256
  training:
    epochs: 50
    batch_size: 64
    schedule: one-cycle
    learning_rate: 0.1
    momentum: 0.9
    weight_decay: 0.0005
    standard_weight_decay: 0.0005
    attack_steps: 2
    clean_start: 0.04
    validation_images: 512

fast:
  images: 1000

pretrained:
  images: 64
  steps: 5
  probe_images: 300
