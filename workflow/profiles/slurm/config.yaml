# This profile submits jobs to Slurm. Each rule asks for its own GPU, memory and time. Set the
# partition and account under `cluster` in config/config.yaml.
executor: robustlens # Snakemake's Slurm plugin, with our own monitoring of its jobs
jobs: 50
local-cores: 2 # for downloads, figures and tables
# A retried training or evaluation resumes where it stopped, with a longer time limit.
retries: 5
keep-going: true
rerun-incomplete: true
latency-wait: 60

seconds-between-status-checks: 30
