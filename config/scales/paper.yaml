# The papers' settings. Every other scale starts from these, and changes some of them.
# docs/deviations.md and docs/bottleneck.md name the settings that the papers do not state.

device: cuda # cuda requires a GPU, auto uses one if there is one, and cpu never uses a GPU

# How many times each network is trained, with seeds from training.seed upwards. A list, such as
# [0, 1, 2], names the seeds instead. With several seeds, figures and tables show the mean, and a
# verdict takes its interval over the seeds.
seeds: 1

# What jobs ask Slurm for under --profile slurm. null leaves a choice to the cluster.
cluster:
  partition: null
  gpu_partition: null # the partition of jobs that use a GPU, if it differs from `partition`
  gpu_model: null
  account: null
  cores: 4 # the cores of each job that runs a network or compares layers
  longest_hours: 24 # the most time that a job asks for; a longer training resumes in another job

# Work that would exceed a limit is refused. null stands for what this host has: its memory, its
# GPU's memory, or its free disk space.
limits:
  memory_gb: null # the memory of one job
  gpu_memory_gb: null # the memory of one GPU
  disk_gb: null # the disk space for all that one run writes
  trainings: 1000 # the number of trainings in the sweeps of own.models

# Each threat model has a budget, `eps`, and one attack for training and one for evaluation. An
# attack takes `steps` steps of `step_size`.
threats:
  linf: # eps is the largest change of a value in [0, 1]
    eps: 8/255
    training: { steps: 10, step_size: 0.0078 }
    evaluation: { steps: 20, step_size: 0.0078 }
  l2: # eps is the Euclidean norm of the change
    eps: 1
    training: { steps: 10, step_size: 0.2 }
    evaluation: { steps: 20, step_size: 0.1 }
  jpeg: # eps is the Euclidean norm of the change in cosine coefficients, in half quantisation steps
    eps: 25
    training: { steps: 4, step_size: 1.6 }
    evaluation: { steps: 10, step_size: 1 }
  gabor: # eps is the largest brightening, from 0 to 255; `variant: sparse` keeps the noise sparse
    eps: 75
    training: { steps: 4, step_size: 0.08 }
    evaluation: { steps: 10, step_size: 0.05 }
  snow: # eps multiplies the snow layer; `variant: projected` keeps the snow within its budget
    eps: 2
    training: { steps: 4, step_size: 0.16 }
    evaluation: { steps: 10, step_size: 0.1 }

datasets:
  digits: null # if set, generated digits with this many training images replace every dataset
  cifar10_train_images: null # train on a fixed subset of this many images; null is all 50,000
  allow_samples: false # whether a copy of a dataset may be used if it is not the official set

# The image size and the l-inf threat model for Imagenette and Imagewoof.
large_images:
  archive: 320 # which archive is downloaded, by its images' short side: 160 or 320
  size: 224
  linf:
    eps: 0.0155
    training: { steps: 4, step_size: 0.01 }
    evaluation: { steps: 20, step_size: 0.004 }

networks:
  depth: 28
  width: 10 # the WideResNet's width, wherever a figure does not vary it
  method_width: 5 # the width for TRADES and for freezing (Figures 6, 14, 28 and 29)
  all_widths: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10] # for Table 3 and Figure 16; Figure 9 uses the first
  shown_widths: [1, 5, 10] # for the figures that have a panel for each width
  resnets: [resnet-18, resnet-50] # for Figures 12 and 13; Figures 11 and 19 use the first

training:
  epochs: 100
  batch_size: 128
  schedule: cosine # the learning-rate schedule; docs/training.md lists the others
  learning_rate: 0.1
  momentum: 0.9
  weight_decay: 0.0001
  augment: true # whether training images are cropped and mirrored at random
  clean_weight: 0.5 # the share of the clean loss in adversarial training
  clean_start: 0 # the share of the steps, at the start of training, that use no attack
  trades_beta: 6
  augmix_weight: 12
  validation_images: 10000 # the number of test images on which each epoch is validated
  # With `needed`, a network keeps the weights of every epoch only if a figure shows its course of
  # training. Other networks keep no intermediate epochs, and are validated on at most 1,000 images.
  # With `all`, every network keeps every epoch.
  keep_epochs: needed
  seed: 0

# Overrides `training` for the ResNets alone. null keeps the value under `training`.
resnet_training:
  epochs: null
  learning_rate: null

evaluation:
  test_images: 10000 # images for accuracies and for CKA, which share their adversarial images
  train_images: 50000 # images for accuracies on the training set
  apgd_steps: 100

similarity:
  batch_size: 1024
  passes: 3
  subspace_images: 2048 # images for SVCCA and Procrustes, whose time is cubic in this number
  dynamics_images: 2048 # images on which layers are compared after every epoch, in one pass
  dynamics_batch_size: 256

sweeps:
  budget_factors: [0.25, 0.5, 1, 1.5, 2] # multiples of eps; the step sizes do not change
  repeats: 3 # the number of training seeds in Figure 9, and of evaluations in Figure 10
  freeze_epochs: [2, 5, 10, 15, 20, 25, 30, 35, 40]

robustbench:
  stand_ins: false # whether locally trained networks replace the models of robustbench.yaml

# The experiments of Kim et al. 2021, which are the targets whose names start with ib_.
bottleneck:
  eps: 0.03 # the budget of every l-inf attack, in training and in evaluation
  datasets: [cifar10, svhn, tiny-imagenet] # for the tables, the controls and the beta sweeps
  networks: [vgg-16, ib-wrn-28-10] # t-SNE, the inversions and ib_nrf use the first network
  methods: [pgd, trades, mart] # the losses in ib_attacks; the authors' are kim-trades and kim-mart
  beta: # the weight of the information loss, for each kind of network and each dataset
    vgg: { cifar10: 0.3, svhn: 0.3, tiny_imagenet: 0.3 }
    wrn: { cifar10: 0.5, svhn: 1, tiny_imagenet: 0.3 }
  betas: [0.01, 0.03, 0.1, 0.3, 0.5, 1, 3, 10, 30] # the sweep in ib_fig2 and ib_beta
  steps: 200 # the steps of a distillation, which fits each channel's noise
  images: 10000 # the number of test images that are distilled
  attack_images: 10000 # the number of test images in ib_attacks and ib_nrf
  extra_images: 1000 # images for ib_nrf_converged, and for the attacks that we add to ib_attacks
  embedded_images: 1000 # the number of images in a t-SNE plot
  inversion_steps: 512
  training:
    epochs: 60
    batch_size: 100
    schedule: thirds # thirds multiplies the learning rate by 0.2 after each third of the run
    learning_rate: 0.01
    momentum: 0
    weight_decay: 0.01
    standard_momentum: 0.9 # This and standard_weight_decay apply to training without an attack.
    standard_weight_decay: 0
    attack_steps: 10
    divergence_weight: 6 # the weight of the divergence in TRADES and MART
    clean_start: 0
    validation_images: 1000
  attacks:
    pgd_steps: 10
    auto_steps: 100 # the steps of APGD and FAB, alone and inside AutoAttack
    square_queries: 5000
    cw_steps: 200 # the steps of CW and of the NRF family
    c: 0.1 # the weight of the margin in CW and the NRF family
    c_sweep: [0.1, 0.3, 1, 3, 10] # the values of c in ib_nrf
    push: 0.1 # the strength, lambda, of NRF's push on the channels
  logit_scales: [0.25, 0.5, 1, 2, 4, 8] # the factors by which ib_confidence scales the logits
  converged: # CW and NRF in ib_nrf_converged, whose steps are short enough to converge
    steps: 400
    step_size: 0.005
    c_sweep: [0.3, 3, 30]

# The network of the target joint_threats, which is trained against several threat models at once.
joint:
  loss: joint-mean # joint-mean averages over the threats; joint-worst takes each image's worst
  threats: [linf, l2, jpeg, gabor, snow]

# The targets whose names start with fast_. They use a robust network that is quick to train.
fast:
  dataset: cifar10 # cifar10 or mnist
  network: null # null is fast-resnet-18 on CIFAR-10, and vgg-16-w8 on MNIST
  train: {} # any keys of `train`; the default recipe is fast on CIFAR-10, and pgd-mnist on MNIST
  standard_epochs: null # the standard network's epochs; null is 5 on CIFAR-10, and 3 on MNIST
  images: 10000 # the number of test images for PGD-50 with ten restarts, and for the audit

# The style of all figures. A figure of your own may override each of these keys.
plot:
  colormap: inferno
  width: null # the width in inches, or a venue such as icml; null is at most 5.5 inches
  font_size: 8 # in points
  colours: null # the colours of bars and curves; null is a set that suits colour-blind readers
  footer: true # whether the data, networks and budgets are stated below a figure

# Your own datasets, models and figures, each under a name. docs/own-figures.md explains them.
own:
  datasets: {}
  models: {}
  labels: {} # what figures and tables print for the name of a model or an attack
  figures: {}

# The target `pretrained`, which attacks networks on Imagenette at the budget of `large_images`.
pretrained:
  images: 1000
  steps: 20 # the steps of the attack
  probe_images: 10000 # the most training images that DINOv2's linear probe is fitted to
