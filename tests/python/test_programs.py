"""The examples, the launchers, and the package as pip installs it."""

import os
import re
import runpy
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import torch.distributed as dist

import tutti

from ranks import fork

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "pytorch"
MATCH = "the weights match those of one process"


def run(*command, **environment):
    return subprocess.run(
        command, env=os.environ | environment, stdout=subprocess.PIPE, text=True, timeout=240, check=True
    ).stdout


def run_example(name, ranks, capfd):
    def body(rank, folder):
        init = dist.init_process_group
        dist.init_process_group = lambda backend: init(backend, f"file://{folder}/store", None, ranks, rank)
        sys.path.insert(0, str(EXAMPLES))
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    fork(ranks, body)
    return capfd.readouterr().out


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("name", ["tensor_parallel.py", "pipeline.py", "experts.py"])
def test_example(name, ranks, capfd):
    assert MATCH in run_example(name, ranks, capfd)


def test_the_data_parallel_example_shows_the_masters_bottleneck(capfd):
    output = run_example("data_parallel.py", 4, capfd)
    assert output.count(MATCH) == 2
    model_bytes_in_all_steps = 4 * (2 * 64 * 240 + 240) * 4
    received = [int(text.replace(",", "")) for text in re.findall(r"received +([\d,]+)", output)]
    expected = [3, 1, 1, 1, 1.5, 1.5, 1.5, 1.5]
    assert [each / model_bytes_in_all_steps for each in received] == pytest.approx(expected, rel=0.1)


def test_training_goes_on_with_a_replacement_for_a_killed_rank():
    output = run(sys.executable, EXAMPLES / "survive.py")
    assert output.count("has lost ranks [1]") == 2
    assert MATCH in output


def test_the_numpy_example_under_torchrun():
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=3"]
    output = run(sys.executable, *launcher, ROOT / "examples" / "python" / "k_means.py")
    assert output == "3 ranks found the centres -5, 0, 5\n"


def test_the_communicator_imports_no_torch():
    program = "import sys, tutti; print(tutti.Communicator.from_env().size, 'torch' in sys.modules)"
    assert run(sys.executable, "-c", program) == "1 False\n"


def test_python_may_end_while_a_daemon_thread_is_in_a_call():
    program = """
import threading, time, tutti
class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(0.1)
slow, made = Slow(), tutti.Communicator.unique_id()
threading.Thread(target=tutti.Communicator, args=(made, 0, 2), daemon=True).start()
time.sleep(0.1)
print("ended")
"""
    assert run(sys.executable, "-c", program) == "ended\n"


def test_exit_handlers_may_make_calls_under_mp_spawn(tmp_path):
    (program := tmp_path / "program.py").write_text("""
import atexit, torch, torch.distributed as dist
def main(rank):
    atexit.register(lambda: print(dist.barrier(async_op=True).wait()))
    dist.init_process_group("tutti", store=dist.HashStore(), rank=0, world_size=1)
if __name__ == "__main__":
    torch.multiprocessing.spawn(main)
""")
    assert run(sys.executable, program) == "True\n"


def test_a_missing_compiler_is_named(tmp_path):
    program = """
import torch.distributed as dist
try:
    dist.init_process_group("tutti", store=dist.HashStore(), rank=0, world_size=1)
except RuntimeError as error:
    print(error)
"""
    output = run(sys.executable, "-c", program, CXX="no-such-compiler", XDG_CACHE_HOME=str(tmp_path))
    assert "needs a C++20 compiler" in output
    assert "no-such-compiler" in output


def test_torchrun():
    launcher = [
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    output = run(sys.executable, "-m", "torch.distributed.run", *launcher, EXAMPLES / "data_parallel.py")
    assert output.count(MATCH) == 2


def test_the_manuals_program_under_mp_spawn(tmp_path):
    (program := tmp_path / "program.py").write_text(
        re.search(r"```python\n(.*?)```", (ROOT / "docs" / "pytorch.md").read_text(), re.DOTALL)[1]
    )
    assert run(sys.executable, program) == "tensor([3., 3.])\n"


def test_importing_torch_loads_no_library_and_changes_no_default():
    program = """
import torch.distributed as dist
print(dist.is_backend_available("tutti"), "libtutti" in open("/proc/self/maps").read())
print(dist.get_default_backend_for_device("cpu"), dist.get_default_backend_for_device("cuda"))
"""
    assert run(sys.executable, "-c", program) == "True False\ngloo nccl\n"


def test_the_package_holds_the_command_and_a_prefix(tmp_path):
    assert version("tutti-ccl") in run(Path(sys.executable).with_name("tutti"), "--version")
    prefix = Path(tutti.__file__).parent
    run(
        "cc",
        ROOT / "examples" / "all_reduce.c",
        f"-I{prefix}/include",
        f"-L{prefix}/lib",
        "-ltutti",
        "-o",
        tmp_path / "a",
    )
    assert run(tmp_path / "a", LD_LIBRARY_PATH=str(prefix / "lib"))
