"""A Hydra app that logs to TensorBoard, in the output folder that Hydra gives it."""

import logging

import hydra
import torch
from hydra.core.hydra_config import HydraConfig
from torch import nn
from torch.utils.tensorboard import SummaryWriter

log = logging.getLogger(__name__)


@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(cfg):
    torch.manual_seed(cfg.seed)
    middle = nn.LayerNorm(cfg.model.width) if cfg.model.norm else nn.Identity()
    model = nn.Sequential(nn.Linear(8, cfg.model.width), middle, nn.Linear(cfg.model.width, 1))
    optimizer = hydra.utils.instantiate(cfg.optimizer, model.parameters())
    held_out = torch.randn(32, 8)

    def loss_on(x):
        return nn.functional.mse_loss(model(x), x.sum(1, keepdim=True))

    with SummaryWriter(HydraConfig.get().runtime.output_dir) as writer:
        for step in range(1, cfg.steps + 1):
            loss = loss_on(torch.randn(16, 8))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            writer.add_scalar("train/loss", loss.item(), step)
            if step % cfg.eval_every == 0:
                val_loss = loss_on(held_out).item()
                writer.add_scalar("val/loss", val_loss, step)
                log.info("step %d: val loss %.2f", step, val_loss)


if __name__ == "__main__":
    main()
