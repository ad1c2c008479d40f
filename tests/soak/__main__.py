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
parser.add_argument("--remote", choices=SERVERS, help="only kills and reloads, with this database 1 ms away")
options = parser.parse_args()

with tempfile.TemporaryDirectory(prefix="onbeat-soak-") as folder:
    faults = partial(survive_faults, Path(folder, "faults"), options.kills, options.seed)
    reloads = partial(survive_reloads, Path(folder, "reloads"), options.reloads, options.seed)
    for part in (faults, reloads):
        if options.remote:
            with throwaway_database(options.remote) as address, delayed(address, 1) as database:
                print(json.dumps(part(database), indent=2), flush=True)
        else:
            print(json.dumps(part(), indent=2), flush=True)
    if not options.remote:
        print(json.dumps(level_off(Path(folder, "levelling"), options.level_seconds), indent=2))
