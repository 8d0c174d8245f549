"""Scripts that name Gloo, or no backend, under `tutti exec`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from tutti import _torch

from ranks import fork, join

TUTTI = Path(sys.executable).with_name("tutti")
TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]
NOTICE = "running Gloo's groups on Tutti"
NEWEST_ONLY = pytest.mark.skipif(torch.__version__ < (2, 16), reason="once is enough, as it is slow")
REPORT = """
import os
import torch.distributed as dist
backend = dist.group.WORLD._get_backend(torch.device("cpu")).name()
print(f"<{dist.get_backend()} on {backend}: {result}>", flush=True)
if backend == "gloo":  # whose threads can abort the interpreter's exit
    dist.barrier()
    os._exit(0)
"""


def run(tmp_path, script, *command):
    (program := tmp_path / "program.py").write_text(script + REPORT)
    ran = subprocess.run(
        [*command, *TORCHRUN, program], capture_output=True, text=True, timeout=240, cwd=tmp_path
    )
    assert ran.returncode == 0, ran.stderr
    return re.findall(r"<(.*? on .*?)>", ran.stdout), ran.stderr.count(NOTICE)


GROUPS = """
import torch, torch.distributed as dist
dist.init_process_group({})
for group in (None, dist.new_group(), dist.new_group(backend="gloo")):
    dist.all_reduce(result := torch.tensor(1), group=group)
    assert (group or dist.group.WORLD)._get_backend(result.device).name() == "{}"
dist.monitored_barrier(group)
"""


@pytest.mark.parametrize(("given", "name"), [('"gloo"', "gloo"), ("", "undefined")])
def test_gloo_is_replaced_and_that_is_said_once(tmp_path, given, name):
    reports, notices = run(tmp_path, GROUPS.format(given, "tutti"), TUTTI, "exec", "--")
    assert reports in ([f"{each} on tutti: 2"] * 2 for each in (name, "gloo"))
    assert notices == 1


@pytest.mark.parametrize("command", [(), (TUTTI, "exec", "--keep-gloo", "--")])
def test_gloo_stays_without_exec_or_with_the_flag(tmp_path, command):
    assert run(tmp_path, GROUPS.format('"gloo"', "gloo"), *command) == (["gloo on gloo: 2"] * 2, 0)


def test_a_group_over_the_rank_limit_stays_with_gloo():
    def body(rank, folder):
        _torch.MAX_RANKS = 1
        _torch.replace_gloo()
        join(rank, 2, folder, "gloo")
        alone, _ = dist.new_subgroups(1)
        names = [group._get_backend(torch.device("cpu")).name() for group in (dist.group.WORLD, alone)]
        assert names == ["gloo", "tutti"]
        assert dist.get_backend_config(alone) == dist.get_backend_config()
        dist.barrier()
        dist.destroy_process_group()

    fork(2, body)


ACCELERATE = """
import torch
from accelerate import Accelerator
accelerator = Accelerator(cpu=True)
model = torch.nn.Linear(1, 1, bias=False)
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
accelerator.backward(model(torch.tensor([2.0 + 2 * accelerator.process_index])).sum())
result = accelerator.gather(model.module.weight.grad).flatten().tolist()
"""

TRAINER = """
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1))
data = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(16, (16, 8))]
arguments = TrainingArguments("out", use_cpu=True, max_steps=3, per_device_train_batch_size=2, report_to=[])
Trainer(model, arguments, train_dataset=data).train()
result = sum(weight.double().sum().item() for weight in model.parameters())
"""


@NEWEST_ONLY
def test_accelerate(tmp_path):
    assert run(tmp_path, ACCELERATE, TUTTI, "exec", "--") == (["gloo on tutti: [3.0, 3.0]"] * 2, 1)


@NEWEST_ONLY
def test_trainer_gives_gloos_weights(tmp_path):
    on_gloo, _ = run(tmp_path, TRAINER)
    on_tutti, _ = run(tmp_path, TRAINER, TUTTI, "exec", "--")
    assert on_tutti == [on_gloo[0].replace("on gloo", "on tutti")] * 2
