"""Python imports this in each of the service's processes, when a test puts it on their path.

It stops a stage at the gates that the test has closed, so that a fault strikes at a known moment
however fast or busy the machine is. See `Gate`.
"""

import os
import re
import sys
import time
from pathlib import Path

ATTEMPT = re.compile(r"/scratch/\w+\.(\w+)\.\d+/")
CHECKPOINTS_BEFORE_THE_GATE = 2
checkpoints = 0


def watch(event, arguments):
    global checkpoints
    if event in ("os.rename", "shutil.move") and (found := ATTEMPT.search(str(arguments[0]))):
        if event == "shutil.move":
            wait_at(f"{found[1]}.ending")
        elif str(arguments[0]).endswith("checkpoint.part"):
            checkpoints += 1
            if checkpoints > CHECKPOINTS_BEFORE_THE_GATE:
                wait_at(f"{found[1]}.training")


def wait_at(name):
    gate = Path(os.environ["TEST_GATES"], name)
    reached = gate.with_name(f"{name}.{os.getpid()}")
    try:
        gate.rename(reached)
    except FileNotFoundError:
        return
    while reached.exists():
        time.sleep(0.01)


os.register_at_fork(after_in_child=lambda: sys.addaudithook(watch))
