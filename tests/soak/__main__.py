"""python -m tests.soak [--kills 200] [--level-seconds 180] [--seed 1]"""

import argparse
import json
import tempfile
from pathlib import Path

from tests.soak.faults import survive_faults
from tests.soak.levelling import level_off

parser = argparse.ArgumentParser(description="Puts a real server through faults, and checks its promises from outside.")
parser.add_argument("--kills", type=int, default=200)
parser.add_argument("--level-seconds", type=int, default=180)
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()

with tempfile.TemporaryDirectory(prefix="onbeat-soak-") as folder:
    print(json.dumps(survive_faults(Path(folder, "faults"), options.kills, options.seed), indent=2), flush=True)
    print(json.dumps(level_off(Path(folder, "levelling"), options.level_seconds), indent=2))
