# Slurm. Each rule asks for its own GPU, memory and time; partition and account are under `cluster`
# in config/config.yaml.
executor: slurm
jobs: 50
local-cores: 2 # for downloads, figures and tables
retries: 5 # training and evaluation resume, each time with a longer limit
slurm-requeue: true
keep-going: true
rerun-incomplete: true
latency-wait: 60

# With sacct Snakemake can wait for ever: without accounting it knows no job, and with accounting it
# says "CANCELLED by <uid>", which the plugin (2.8) takes for a running job.
slurm-status-command: squeue
# squeue forgets a job after MinJobAge, and checks are up to 180 s apart. The plugin turns to sacct
# where MinJobAge is under three times this interval.
slurm-init-seconds-before-status-checks: 70
