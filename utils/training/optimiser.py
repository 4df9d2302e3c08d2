"""One optimiser step, which is refused when its gradients are not finite."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from weedling.utils.training.recipe import Optimiser

NOMINAL_BATCH = 64


class Stepper:
    def __init__(self, modules: Sequence[nn.Module], settings: Optimiser, batch_size: int, dtype: torch.dtype) -> None:
        self.settings = settings
        self.parameters = [p for module in modules for p in module.parameters() if p.requires_grad]
        # The loss is a sum over the batch, so a decay that is added to the gradient grows with the batch too.
        decay = settings.weight_decay * (1 if settings.name == "AdamW" else batch_size / NOMINAL_BATCH)
        groups = [
            {"params": [p for p in self.parameters if p.ndim > 1], "weight_decay": decay},
            {"params": [p for p in self.parameters if p.ndim <= 1], "weight_decay": 0},
        ]
        if settings.name == "SGD":
            momentum: dict[str, Any] = {"momentum": settings.momentum, "nesterov": settings.momentum > 0}
        else:
            momentum = {"betas": (settings.momentum, 0.999)}
        self.optimiser = getattr(torch.optim, settings.name)(groups, lr=settings.lr0, fused=True, **momentum)
        self.scaler = torch.GradScaler(self.parameters[0].device.type, 1024, enabled=dtype == torch.float16)
        self._statistics = [b for module in modules for b in module.buffers() if b.is_floating_point()]
        self._sound = [buffer.clone() for buffer in self._statistics]

    def step(self, loss: Tensor, rate: float) -> bool:
        """Whether the step was taken. If not, the batch-norm statistics go back to what they were before its batch."""
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimiser)
        norm = nn.utils.clip_grad_norm_(self.parameters, self.settings.clip_norm or torch.inf, foreach=True)
        finite = bool((norm + loss.detach() + torch.cat([b.flatten() for b in self._statistics]).sum()).isfinite())
        if finite:
            for group in self.optimiser.param_groups:
                group["lr"] = rate
            self.optimiser.step()
            torch._foreach_copy_(self._sound, self._statistics)
        else:
            torch._foreach_copy_(self._statistics, self._sound)
        self.scaler.update()
        self.optimiser.zero_grad()
        return finite

    def state_dict(self) -> dict[str, Any]:
        return {"optimiser": self.optimiser.state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Call it once the modules have their own state back."""
        self.optimiser.load_state_dict(state["optimiser"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        torch._foreach_copy_(self._sound, self._statistics)
