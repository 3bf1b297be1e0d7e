# The papers' settings, and the base that the other scales change. docs/deviations.md and
# docs/bottleneck.md name those that the papers do not state.

device: cuda # cuda stops where there is no GPU, auto then uses the CPU, and cpu never uses a GPU

# How many times each network is trained, from training.seed upwards; or a list, such as [0, 1, 2].
# Figures and tables then show the mean, and a verdict takes its interval over the seeds.
seeds: 1

# For workflow/profiles/slurm. null leaves the choice to the cluster.
cluster:
  partition: null
  gpu_partition: null # for jobs with a GPU, if it is not `partition`
  gpu_model: null
  account: null
  cores: 4 # of each job that runs a network or compares layers
  longest_hours: 24 # the most that a job asks for; longer trainings resume in another job

# Work that would not fit is refused. null is this host's memory, and the disk's free space.
limits:
  memory_gb: null # of one job
  gpu_memory_gb: null # of one GPU
  disk_gb: null # of all that one run writes
  trainings: 1000 # in the sweeps of own.models

# eps is the budget; each attack takes `steps` steps of `step_size`.
threats:
  linf: # largest change of a value in [0, 1]
    eps: 8/255
    training: { steps: 10, step_size: 0.0078 }
    evaluation: { steps: 20, step_size: 0.0078 }
  l2: # Euclidean norm of the change
    eps: 1
    training: { steps: 10, step_size: 0.2 }
    evaluation: { steps: 20, step_size: 0.1 }
  jpeg: # Euclidean norm in the cosine domain, in half quantisation steps
    eps: 25
    training: { steps: 4, step_size: 1.6 }
    evaluation: { steps: 10, step_size: 1 }
  gabor: # largest brightening, from 0 to 255; `variant: sparse` moves only the sparse start
    eps: 75
    training: { steps: 4, step_size: 0.08 }
    evaluation: { steps: 10, step_size: 0.05 }
  snow: # multiplier of the snow layer; `variant: projected` projects before it renders
    eps: 2
    training: { steps: 4, step_size: 0.16 }
    evaluation: { steps: 10, step_size: 0.1 }

datasets:
  digits: null # a number of training images: generated digits then stand in for every dataset
  cifar10_train_images: null # a fixed part of the training set; null is all 50,000
  allow_samples: false # whether a copy that is not the official set may be used

# Imagenette and Imagewoof.
large_images:
  archive: 320 # short side in the download: 160 or 320
  size: 224
  linf:
    eps: 0.0155
    training: { steps: 4, step_size: 0.01 }
    evaluation: { steps: 20, step_size: 0.004 }

networks:
  depth: 28
  width: 10 # wherever a figure does not vary it
  method_width: 5 # TRADES and freezing (Figures 6, 14, 28, 29)
  all_widths: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10] # Table 3, Figure 16; the first serves Figure 9
  shown_widths: [1, 5, 10] # figures with a panel per width
  resnets: [resnet-18, resnet-50] # Figures 12, 13; the first serves Figures 11, 19

training:
  epochs: 100
  batch_size: 128
  schedule: cosine # or one-cycle, or thirds
  learning_rate: 0.1
  momentum: 0.9
  weight_decay: 0.0001
  augment: true # by random crops and mirror images
  clean_weight: 0.5 # share of the clean loss in adversarial training
  clean_start: 0 # share of the first steps that are taken without an attack
  trades_beta: 6
  augmix_weight: 12
  validation_images: 10000 # checked after every epoch
  # With `needed`, a network whose course no figure shows keeps only its final weights, and is checked
  # on at most 1,000 images. `all` keeps every epoch of every network.
  keep_epochs: needed
  seed: 0

# For the ResNets alone. null follows `training`.
resnet_training:
  epochs: null
  learning_rate: null

evaluation:
  test_images: 10000 # for accuracies and for CKA, which share their adversarial images
  train_images: 50000 # for training accuracies
  apgd_steps: 100

similarity:
  batch_size: 1024
  passes: 3
  subspace_images: 2048 # SVCCA and Procrustes, whose time grows with the cube of this
  dynamics_images: 2048 # measured after every epoch, in one pass
  dynamics_batch_size: 256

sweeps:
  budget_factors: [0.25, 0.5, 1, 1.5, 2] # times eps; step sizes stay as they are
  repeats: 3 # training seeds in Figure 9, evaluations in Figure 10
  freeze_epochs: [2, 5, 10, 15, 20, 25, 30, 35, 40]

robustbench:
  stand_ins: false # train networks here, in place of importing those of robustbench.yaml

# Kim et al. 2021: the targets whose names start with ib_.
bottleneck:
  eps: 0.03 # of every l-inf attack, in training too
  datasets: [cifar10, svhn, tiny-imagenet] # of the tables, the controls and the beta sweeps
  networks: [vgg-16, ib-wrn-28-10] # the first serves t-SNE, the inversions and ib_nrf
  methods: [pgd, trades, mart] # of ib_attacks; the authors' variants are kim-trades and kim-mart
  beta: # weight of the information loss
    vgg: { cifar10: 0.3, svhn: 0.3, tiny_imagenet: 0.3 }
    wrn: { cifar10: 0.5, svhn: 1, tiny_imagenet: 0.3 }
  betas: [0.01, 0.03, 0.1, 0.3, 0.5, 1, 3, 10, 30] # ib_fig2, ib_beta
  steps: 200 # of a distillation
  images: 10000 # test images that are distilled
  attack_images: 10000 # ib_attacks, ib_nrf
  extra_images: 1000 # for the attacks of ib_attacks that the paper does not have
  embedded_images: 1000 # t-SNE
  inversion_steps: 512
  training:
    epochs: 60
    batch_size: 100
    schedule: thirds # times 0.2 after each third of the run
    learning_rate: 0.01
    momentum: 0
    weight_decay: 0.01
    standard_momentum: 0.9 # these two are for standard training
    standard_weight_decay: 0
    attack_steps: 10
    divergence_weight: 6 # TRADES and MART
    clean_start: 0
    validation_images: 1000
  attacks:
    pgd_steps: 10
    auto_steps: 100 # APGD and FAB, also inside AutoAttack
    square_queries: 5000
    cw_steps: 200 # also the NRF family's
    c: 0.1 # weight of the margin
    c_sweep: [0.1, 0.3, 1, 3, 10] # ib_nrf
    push: 0.1 # NRF's lambda
  logit_scales: [0.25, 0.5, 1, 2, 4, 8] # ib_confidence
  converged: # CW and NRF in ib_nrf_converged, with steps short enough to settle
    steps: 400
    step_size: 0.005
    c_sweep: [0.3, 3, 30]

# The network of joint_threats.
joint:
  loss: joint-mean # or joint-worst
  threats: [linf, l2, jpeg, gabor, snow]

# The targets whose names start with fast_, on a really robust network that is quick to train.
fast:
  dataset: cifar10 # or mnist
  network: null # null is fast-resnet-18 on CIFAR-10, and vgg-16-w8 on MNIST
  train: {} # the keys of `train`; the recipe is fast on CIFAR-10, and pgd-mnist on MNIST
  standard_epochs: null # of its standard counterpart; null is 5 on CIFAR-10, and 3 on MNIST
  images: 10000 # under PGD-50 with ten restarts, and in its audit

# A figure of your own may set each of these for itself.
plot:
  colormap: inferno
  width: null # in inches, or a venue such as icml; null is at most 5.5
  font_size: 8 # in points
  colours: null # of bars and curves; null is a set that suits the colour-blind
  footer: true # whether the data, networks and budgets are stated below a figure

# Your own, by name. docs/own-figures.md explains them.
own:
  datasets: {}
  models: {}
  labels: {} # what figures and tables print for the name of a model or an attack
  figures: {}

# The target `pretrained`, on Imagenette at the budget of `large_images`.
pretrained:
  images: 1000
  steps: 20 # of its attack
  probe_images: 10000 # the most training images that DINOv2's linear probe is fitted to
