"""Runs the distributed tests that PyTorch's wheel ships, with 3 CPU ranks.

Usage: python pytorch_suite.py [PATTERN]

A test that fails on Tutti is run on Gloo too. The exit status is 1 if any passes there.
"""

import multiprocessing
import os
import re
import sys
import tempfile
import time
import traceback
import unittest
from collections import Counter
from pathlib import Path

RANKS, PATIENCE = 3, 120
# Many of the tests run only if the backend is called gloo, so Tutti takes Gloo's place as under `tutti exec`.
os.environ.update(BACKEND="gloo", WORLD_SIZE=str(RANKS), MASTER_ADDR="127.0.0.1", OMP_NUM_THREADS="1")
os.environ.update(TUTTI_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")

import torch._dynamo  # noqa: E402, F401  # loaded here once, or else by each rank
from torch.testing._internal import common_distributed  # noqa: E402
from torch.testing._internal.distributed import distributed_test as upstream  # noqa: E402

from tutti import _build, _torch  # noqa: E402

SKIP_CODES = {skip.exit_code for skip in common_distributed.TEST_SKIPS.values()}


class Suite(upstream.TestDistBackend, upstream.DistributedTest._DistTestBase):
    def assertEqual(self, actual, *rest, **more):
        """Profiles and DDP's log give the backend's real name."""
        if isinstance(actual, str):
            actual = re.sub("^(tutti(?=:)|custom$)", "gloo", actual)
        super().assertEqual(actual, *rest, **more)

    def run_test(self, name, _pipe):
        try:
            getattr(self, name)()
        except unittest.SkipTest:
            sys.exit(min(SKIP_CODES))


def run_rank(name, rank, folder, on_tutti):
    with open(f"{folder}/output", "a") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    if on_tutti:
        _torch.replace_gloo()
        find_events = upstream.get_profiling_event
        upstream.get_profiling_event = lambda title, *rest, **more: find_events(
            title.replace("gloo:", "tutti:"), *rest, **more
        )
    try:
        Suite._run(rank, name, f"{folder}/store", None)
    except Exception:
        traceback.print_exc()
        os._exit(1)


def run(name, on_tutti):
    """Returns the outcome and the ranks' output."""
    with tempfile.TemporaryDirectory() as folder:
        for part in ("barrier", "test_dir", "init_dir"):
            Path(folder, part).mkdir()
        os.environ.update(TEMP_DIR=folder, INIT_METHOD=f"file://{folder}/init_dir/store")
        upstream.INIT_METHOD = os.environ["INIT_METHOD"]
        context = multiprocessing.get_context("fork")
        ranks = [
            context.Process(target=run_rank, args=(name, rank, folder, on_tutti)) for rank in range(RANKS)
        ]
        for process in ranks:
            process.start()
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            codes = {process.exitcode for process in ranks}
            if None not in codes or codes - {None, 0}:
                break
            time.sleep(0.01)
        for process in ranks:
            process.kill()
            process.join()
        outcome = "passed" if codes == {0} else "skipped" if codes & SKIP_CODES else "failed"
        return outcome, Path(folder, "output").read_text(errors="replace")


def main():
    _build.load()
    outcomes = Counter()
    for name in unittest.defaultTestLoader.getTestCaseNames(Suite):
        if not re.search(sys.argv[1] if sys.argv[1:] else "", name):
            continue
        outcome, output = run(name, on_tutti=True)
        if outcome == "failed":
            outcome = (
                "failed on Tutti alone" if run(name, on_tutti=False)[0] == "passed" else "failed on both"
            )
            print(f"{name}: {outcome}\n{output[-2000:] if 'alone' in outcome else ''}", flush=True)
        outcomes[outcome] += 1
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    sys.exit(1 if outcomes["failed on Tutti alone"] or not outcomes["passed"] else 0)


if __name__ == "__main__":
    main()
