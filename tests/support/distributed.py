"""Programs that fit a line on several ranks, each of which prints the score. None knows ablate."""

import numpy as np

# torch looks up the name of each address that it connects to. With this, it asks no server.
NO_DNS = {"RES_OPTIONS": "attempts:0"}
_SHARED = """\
import argparse, json, os, time
from pathlib import Path
import psutil, torch
import torch.distributed as dist
parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int)
seed = parser.parse_args().seed
X = torch.arange(8.0).reshape(8, 1) / 8
Y = (seed + 2) * X

def line():
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    return model

def loss_of(model):
    # Two rows for each rank, so that the score shows how many ranks there were.
    rows = slice(2 * dist.get_rank(), 2 * dist.get_rank() + 2)
    return (model(X[rows]) - Y[rows]).square().mean()

def report(model):
    # It notes where the run listens, and waits until TOGETHER ranks of any runs have come so far.
    family = (psutil.Process(), psutil.Process().parent())
    hosts = [c.laddr.ip for p in family for c in p.net_connections("tcp") if c.status == "LISTEN"]
    Path(OUTSIDE, f"{seed} {dist.get_rank()}").write_text(json.dumps(hosts))
    deadline = time.monotonic() + 200
    while len(os.listdir(OUTSIDE)) < int(os.environ.get("TOGETHER", 0)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    dist.barrier()
    print("val_loss =", (model(X) - Y).square().mean().item())
"""
_BY_TORCH = """
def train(rank=-1, size=-1):
    dist.init_process_group("gloo", rank=rank, world_size=size)
    model = torch.nn.parallel.DistributedDataParallel(line())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(3):
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()
    report(model)
    dist.destroy_process_group()
"""
TORCHRUN = f"{_SHARED}{_BY_TORCH}\ntrain()\n"
SPAWN = f"""{_SHARED}{_BY_TORCH}
if __name__ == "__main__":
    os.environ.update(MASTER_ADDR="localhost", MASTER_PORT="12355")
    torch.multiprocessing.start_processes(train, (2,), 2, start_method="fork")
"""
LIGHTNING = f"""{_SHARED}
import lightning

class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = line()

    def training_step(self, batch):
        return loss_of(self.model)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.5)

nodes, module = int(os.environ.get("NODES", 1)), Line()
trainer = lightning.Trainer(
    accelerator="cpu", devices=2 // nodes, num_nodes=nodes, strategy="ddp", max_steps=3
)
trainer.fit(module, torch.utils.data.DataLoader(range(6)))
report(module.model)
"""
ACCELERATE = f"""{_SHARED}
from accelerate import Accelerator

accelerator, model = Accelerator(cpu=True), line()
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.5))
for _ in range(3):
    optimizer.zero_grad()
    accelerator.backward(loss_of(model))
    optimizer.step()
report(model)
"""


def by_hand(seed, ranks):
    """The score that the programs should print, from the closed form of their three steps."""
    x = np.arange(8) / 8
    error = (seed + 2) * (1 - np.mean(x[: 2 * ranks] ** 2)) ** 3
    return float(np.mean((error * x) ** 2))
