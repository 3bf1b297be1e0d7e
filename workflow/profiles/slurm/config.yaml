# Slurm. Each rule asks for its own GPU, memory and time; partition and account are under `cluster`
# in config/config.yaml.
executor: robustlens # Snakemake's Slurm plugin, with our own watch over its jobs
jobs: 50
local-cores: 2 # for downloads, figures and tables
# Training and evaluation resume, each time with a longer limit.
retries: 5
keep-going: true
rerun-incomplete: true
latency-wait: 60

seconds-between-status-checks: 30
