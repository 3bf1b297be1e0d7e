import subprocess
import sys

from robustlens.registry.hashing import fingerprint
from robustlens.specs import TRAINING_REVISION


def test_an_edit_to_training_code_comes_with_a_decision():
    """Does the edit change what training computes? Then raise specs.TRAINING_REVISION, which
    retrains every user's models. Either way, pin the new fingerprint here."""
    assert (TRAINING_REVISION, fingerprint("robustlens.training.run")) == (1, "f33ba4ebda")


def test_planning_comparing_and_drawing_never_import_torch():
    modules = "cli", "wiring", "stages.compare_layers", "stages.plot_figure", "stages.write_table"
    imports = ", ".join(f"robustlens.{module}" for module in modules)
    subprocess.run(
        [sys.executable, "-c", f"import sys, {imports}; sys.exit('torch' in sys.modules)"],
        check=True,
    )
