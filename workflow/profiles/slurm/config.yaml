# Slurm. Each rule asks for its own GPU, memory and time; partition and account are under `cluster`
# in config/config.yaml.
executor: slurm
jobs: 50
local-cores: 2 # for downloads, figures and tables
# Training and evaluation resume, each time with a longer limit. Slurm's own requeueing is not asked
# for, since the plugin would then wait for a job that a failed node never gives back.
retries: 5
keep-going: true
rerun-incomplete: true
latency-wait: 60

# With sacct Snakemake can wait for ever: without accounting it knows no job, and with accounting it
# says "CANCELLED by <uid>", which the plugin (2.8) takes for a running job.
slurm-status-command: squeue
# squeue forgets a job after MinJobAge, and checks are up to 180 s apart. The plugin turns to sacct
# where MinJobAge is under three times this interval.
slurm-init-seconds-before-status-checks: 70
# The plugin forgets every running job once its attempts have failed, as in a controller's restart.
slurm-status-attempts: 1000
max-status-checks-per-second: 0.2
