"""How long `snakemake all` takes to find that nothing is stale. Build it first.

python tests/benchmarks/no_op.py [Snakemake's options]
"""

import statistics
import subprocess
import sys
import time

from robustlens import snakefile

RUNS, LONGEST = 5, 5  # seconds


def seconds_to_do_nothing():
    command = [sys.executable, "-m", "snakemake", "all", "-s", snakefile(), "-c2", *sys.argv[1:]]
    started = time.perf_counter()
    run = subprocess.run(command, capture_output=True, text=True)
    if "Nothing to be done" not in run.stdout + run.stderr:
        sys.exit(f"This run had work to do, or failed:\n{run.stderr[-1000:]}")
    return time.perf_counter() - started


if __name__ == "__main__":
    median = statistics.median(seconds_to_do_nothing() for _ in range(RUNS))
    print(f"{median:.2f} s ({'meets' if median < LONGEST else 'MISSES'} {LONGEST} s)")
