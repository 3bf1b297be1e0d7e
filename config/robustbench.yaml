# RobustBench's CIFAR-10 models for Figures 15 and 18. We did not have the paper's list of models,
# so this list is ours. The Google Drive ids and the accuracies, in percent, are from
# https://github.com/RobustBench/robustbench. `robust_accuracy` is under AutoAttack at 8/255, or on
# CIFAR-10-C for a model with `threat: corruptions`.

robustbench:
  baseline: Standard
  adversarial: # The adversarially trained models of Figure 15.
    - Zhang2019Theoretically
    - Rice2020Overfitting
    - Carmon2019Unlabeled
    - Wu2020Adversarial_extra
    - Sehwag2021Proxy
    - Gowal2021Improving_70_16_ddpm_100m
    - Rebuffi2021Fixing_70_16_cutmix_extra
  corruption: # The models of Figure 18, which also shows the first `adversarial` model.
    - Hendrycks2020AugMix_WRN

  models:
    Standard:
      arch: wrn-28-10
      drive_id: 1t98aEuzeTL8P7Kpd5DIrCoCL21BNZUhC
      clean_accuracy: 94.78
      robust_accuracy: 0
    Zhang2019Theoretically:
      arch: wrn-34-10
      drive_id: 1hPz9QQwyM7QSuWu-ANG_uXR-29xtL8t_
      clean_accuracy: 84.92
      robust_accuracy: 53.08
    Rice2020Overfitting:
      arch: wrn-34-20
      drive_id: 1vC_Twazji7lBjeMQvAD9uEQxi9Nx2oG-
      clean_accuracy: 85.34
      robust_accuracy: 53.42
      mean: [0.4914, 0.4822, 0.4465]
      std: [0.2471, 0.2435, 0.2616]
    Carmon2019Unlabeled:
      arch: wrn-28-10
      drive_id: 15tUx-gkZMYx7BfEOw1GY5OKC-jECIsPQ
      clean_accuracy: 89.69
      robust_accuracy: 59.53
    Wu2020Adversarial_extra:
      arch: wrn-28-10
      drive_id: 1-WJWpAZLlmc4gJ8XXNf7IETjnSZzaCNp
      clean_accuracy: 88.25
      robust_accuracy: 60.04
    Sehwag2021Proxy:
      arch: wrn-34-10
      drive_id: 1QFA5fPMj2Qw4aYNG33PkFqiv_RTDWvzm
      clean_accuracy: 86.68
      robust_accuracy: 60.27
    Gowal2021Improving_70_16_ddpm_100m:
      arch: dm-wrn-70-16
      drive_id: 10qBoDG_NomJBrRFeTsSwEcJF1GA-sjC4
      clean_accuracy: 88.74
      robust_accuracy: 66.11
    Rebuffi2021Fixing_70_16_cutmix_extra:
      arch: dm-wrn-70-16
      drive_id: 1qKDTp6IJ1BUXZaRtbYuo_t0tuDl_4mLg
      clean_accuracy: 92.23
      robust_accuracy: 66.58
    Hendrycks2020AugMix_WRN:
      arch: wrn-40-2
      threat: corruptions
      drive_id: 1wy7gSRsUZzCzj8QhmTbcnwmES_2kkNph
      clean_accuracy: 95.08
      robust_accuracy: 88.82
      mean: [0.5, 0.5, 0.5]
      std: [0.5, 0.5, 0.5]
