import argparse
import logging
import sys
from importlib import import_module
from pathlib import Path

import robustlens.layouts  # noqa: F401  (defines the last of the spec types that JSON can name)
from robustlens.encoding import from_json
from robustlens.errors import RobustlensError

READS_DATA_DIR = ("download_dataset", "prepare_dataset", "import_model")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m robustlens.stages")
    parser.add_argument("rule")
    parser.add_argument("spec", type=from_json)
    parser.add_argument("data_dir", type=Path, nargs="?")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("robustlens").setLevel(logging.INFO)
    stage = import_module(f"robustlens.stages.{arguments.rule}")
    extras = [arguments.data_dir] if arguments.rule in READS_DATA_DIR else []
    try:
        stage.run(arguments.spec, *extras)
    except (RobustlensError, OSError) as error:
        sys.exit(f"robustlens: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


main()
