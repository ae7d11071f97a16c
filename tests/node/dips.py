"""Measures for how long cgroup files lose the values that they hold."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

# For a container with a memory limit, runc writes a swap of 0 and then our value within each update. No reply can
# prevent that, so only a container with no limit can be held to no dip at all.
RUNC_GAP_MS = 250
_FLAG = "/run/lab-polling"
# Prints, for each file and each dip, the milliseconds between the right readings on either side of it.
_POLL = """
import json, os, sys, time
flag, files = sys.argv[1], [os.open(path, os.O_RDONLY) for path in sys.argv[2:]]
right = {file: os.pread(file, 64, 0) for file in files}
dips, dipping, right_at = {file: [] for file in files}, set(), dict.fromkeys(files, time.monotonic())
open(flag, "w").close()
while os.path.exists(flag):
    for file in files:
        wrong, now = os.pread(file, 64, 0) != right[file], time.monotonic()
        if wrong and file not in dipping:
            dips[file].append(0)
            dipping.add(file)
        if file in dipping:
            dips[file][-1] = round((now - right_at[file]) * 1000)
        if not wrong:
            dipping.discard(file)
            right_at[file] = now
    time.sleep(0.002)
print(json.dumps(list(dips.values())))
"""


@contextmanager
def polled(node, files):
    """Yield a list that afterwards holds each file's dips."""
    dips = []
    with ThreadPoolExecutor(1) as pool:
        poll = pool.submit(node.python, _POLL, _FLAG, *files)
        try:
            node.run(f"until [ -e {_FLAG} ]; do sleep 0.1; done", timeout=60)
            yield dips
        finally:
            node.run(f"rm -f {_FLAG}")
    dips += json.loads(poll.result().stdout)
    print(
        "dips in milliseconds:", *(f"{file.rpartition('/')[2]} {each}" for file, each in zip(files, dips, strict=True))
    )
