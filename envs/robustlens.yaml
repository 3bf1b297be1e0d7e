# conda env create --file envs/robustlens.yaml
# conda activate robustlens && pip install --editable .
name: robustlens
channels:
  - conda-forge
dependencies:
  - python=3.12
  - h5py>=3.11
  - jinja2>=3.1
  - matplotlib-base>=3.9
  - numpy>=2.0
  - pandas>=2.2
  - pillow>=10.3
  - pip
  - pooch>=1.8.2
  - psutil>=5.9
  - pydantic>=2.7
  - pyyaml>=6.0
  - requests>=2.31
  - safetensors>=0.4
  - scikit-learn>=1.5
  - scipy>=1.13
  - seaborn-base>=0.13.2
  - threadpoolctl>=3.5
  - tqdm>=4.66
  - typer>=0.18
  - pip:
      # conda would choose a build without CUDA on a login node, which has no GPU.
      - torch>=2.11
      - torchvision>=0.26
      # These are not on conda-forge.
      - snakemake>=9.27
      - snakemake-executor-plugin-slurm>=2.8,<3
