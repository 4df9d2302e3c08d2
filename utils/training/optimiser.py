"""One optimiser step and the moving average after it. A step that is not finite changes nothing."""

from typing import Any

import torch
from torch import Tensor, nn

from weedling.utils.training import ranks
from weedling.utils.training.ema import MovingAverage
from weedling.utils.training.recipe import Optimiser

NOMINAL_BATCH = 64


class Stepper:
    """Decides everything on the device, so a GPU never waits for it."""

    def __init__(
        self,
        student: nn.Module,
        extra: nn.Module,
        average: MovingAverage,
        settings: Optimiser,
        batch: int,
        dtype: torch.dtype,
    ) -> None:
        self.settings, self.average = settings, average
        self.parameters = [p for p in (*student.parameters(), *extra.parameters()) if p.requires_grad]
        self._extra = list(extra.parameters())
        device = self.parameters[0].device
        # The loss is a sum over the batch, so a decay that is added to the gradient grows with the batch too.
        decay = settings.weight_decay * (1 if settings.name == "AdamW" else batch / NOMINAL_BATCH)
        groups = [
            {"params": [p for p in self.parameters if p.ndim > 1], "weight_decay": decay},
            {"params": [p for p in self.parameters if p.ndim <= 1], "weight_decay": 0},
        ]
        if settings.name == "SGD":
            own: dict[str, Any] = {"momentum": settings.momentum, "nesterov": settings.momentum > 0}
        else:
            own = {"betas": (settings.momentum, 0.999), "capturable": device.type == "cuda"}
        self.optimiser = getattr(torch.optim, settings.name)(groups, lr=settings.lr0, fused=True, **own)
        if settings.name == "SGD":  # Or a refused first step would leave these unset.
            for parameter in self.parameters:
                self.optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        # Small gradients underflow in FP16, so there the loss is scaled up, as far as stays finite.
        self.scaled = dtype == torch.float16
        self.loss_scale = torch.full((), 1024.0 if self.scaled else 1.0, device=device)
        self._sound = average.statistics.clone()

    def step(self, loss: Tensor, rates: Tensor) -> Tensor:
        """`rates` holds the learning rate and the average's. Returns whether the step was taken."""
        (loss * self.loss_scale).backward()
        for parameter in self._extra:  # Used in some steps only, so DistributedDataParallel doesn't hold them.
            if parameter.grad is not None:
                ranks.average(parameter.grad)
        statistics = ranks.average(self.average.statistics)
        norm = nn.utils.get_total_norm([p.grad for p in self.parameters if p.grad is not None], foreach=True)
        finite = (norm + ranks.average(loss.detach().clone()) + statistics.sum()).isfinite()
        for group in self.optimiser.param_groups:
            group["lr"] = rates[0] if rates.is_cuda else float(rates[0])
        # A fused optimiser divides the gradients by the first of these, and does nothing if the second is set.
        self.optimiser.grad_scale = torch.maximum(norm / (self.settings.clip_norm or torch.inf), self.loss_scale)
        self.optimiser.found_inf = 1 - finite.float()
        self.optimiser.step()
        self.optimiser.zero_grad()
        self._sound.copy_(statistics.copy_(torch.where(finite, statistics, self._sound)))
        self.average.update(rates[1] * finite)
        if self.scaled:
            self.loss_scale.mul_(torch.where(finite, 1.001, 0.5)).clamp_(1, 65536)
        return finite

    def state_dict(self) -> dict[str, Any]:
        return {"state": self.optimiser.state_dict()["state"], "loss_scale": self.loss_scale}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Call it once the modules have their own state back."""
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state["state"]})
        if self.scaled:
            self.loss_scale.copy_(state["loss_scale"])
        self._sound.copy_(self.average.statistics)
