# Slurm. Each rule asks for its own GPU, memory and time; partition and account are under `cluster`
# in config/config.yaml.
__use_yte__: true
__definitions__:
  - from subprocess import getstatusoutput

executor: slurm
jobs: 50
local-cores: 2 # for downloads, figures and tables
retries: 5 # training and evaluation resume, each time with a longer limit
slurm-requeue: true
keep-going: true
rerun-incomplete: true
latency-wait: 60

# Without accounting sacct exists but knows no job, and Snakemake would wait for ever.
slurm-status-command: ?"squeue" if getstatusoutput("sacct --starttime=now")[0] else "sacct"
