"""Races robustlens against other tools. docs/performance.md has the method and the last figures.

make benchmark                       # all of them
make benchmark ONLY="cka training"
ROBUSTLENS_RACE_IMAGES=64 make benchmark ONLY=autoattack     # race_sizes.py has the other variables
"""

import argparse
import contextlib
import tempfile

import attack_races
import audit_races
import certification_race
import distillation_race
import measures_race
import plugin_race
import similarity_races
import streaming_races
import torch
import training_race

from robustlens.storage.provenance import hardware

RACES = {
    "cka": similarity_races.two_networks,
    "pretrained-cka": similarity_races.pretrained,
    "measures": measures_race.main,
    "stores": similarity_races.six_networks,
    "subspaces": similarity_races.subspaces,
    "training": training_race.main,
    "streaming": streaming_races.training,
    "streaming-memory": streaming_races.memory,
    "plugins": plugin_race.main,
    "distillation": distillation_race.main,
    "attacks": attack_races.main,
    "autoattack": audit_races.autoattack,
    "pretrained-pgd": audit_races.pretrained,
    "curve": audit_races.curve,
    "certification": certification_race.main,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Our speed beside other tools'.")
    parser.add_argument("races", nargs="*", choices=[[], *RACES], metavar="|".join(RACES))
    chosen = parser.parse_args().races or RACES
    print(f"{hardware()}, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            RACES[name]()
