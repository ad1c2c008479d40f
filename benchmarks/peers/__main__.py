"""`python -m benchmarks.peers SYSTEM ACTION JSON` prints the action's answer, and stays until it is stopped."""

import json
import os
import signal
import sys
import time
import traceback
from importlib import import_module

from benchmarks.harness.checks import Late

system, action, options = sys.argv[1:]
parent = os.getppid()
try:
    answer = getattr(import_module(f"benchmarks.peers.{system}"), action)(**json.loads(options))
except Late:
    answer = "late"
except Exception:
    traceback.print_exc()
    os._exit(1)  # a peer's threads would keep the process alive
signal.signal(signal.SIGTERM, signal.SIG_DFL)  # whatever the peer made of it
print(f"answer: {json.dumps(answer)}", flush=True)
while os.getppid() == parent:
    time.sleep(5)
os._exit(0)
