"""python -m tests.soak [--kills 200] [--level-seconds 180] [--seed 1] [--remote postgres|mysql]"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

from tests.soak.faults import survive_faults
from tests.soak.levelling import level_off
from tests.soak.reloads import survive_reloads
from tests.support.backends import SERVERS, throwaway_database
from tests.support.delay_proxy import delayed

parser = argparse.ArgumentParser(description="Puts a real server through faults, and checks its promises from outside.")
parser.add_argument("--kills", type=int, default=200)
parser.add_argument("--level-seconds", type=int, default=180)
parser.add_argument("--reloads", type=int, default=20)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--remote", choices=SERVERS, help="only the faults, with this database 1 ms away and a worker")
options = parser.parse_args()

with tempfile.TemporaryDirectory(prefix="onbeat-soak-") as folder:
    faults = partial(survive_faults, Path(folder, "faults"), options.kills, options.seed)
    if options.remote:
        with throwaway_database(options.remote) as address, delayed(address, 1) as database:
            print(json.dumps(faults(database), indent=2))
    else:
        print(json.dumps(faults(), indent=2), flush=True)
        print(json.dumps(survive_reloads(Path(folder, "reloads"), options.reloads, options.seed), indent=2), flush=True)
        print(json.dumps(level_off(Path(folder, "levelling"), options.level_seconds), indent=2))
