"""One optimiser step and the moving average after it. A step that is not finite changes nothing."""

from typing import Any

import torch
from torch import Tensor, nn

from weedling.models.backbones import Timm
from weedling.models.blocks import Conv
from weedling.utils.training import ranks
from weedling.utils.training.ema import MovingAverage
from weedling.utils.training.muon import Muon
from weedling.utils.training.objective import ObjectiveInputs

NOMINAL_BATCH = 64


class OptimiserStep:
    """Decides everything on the device, so a GPU never waits for it."""

    def __init__(self, setup: ObjectiveInputs, extra: nn.Module, average: MovingAverage) -> None:
        student, settings, dtype = setup.student, setup.recipe.optimiser, setup.dtype
        self.settings, self.average = settings, average
        self.parameters = [p for p in (*student.parameters(), *extra.parameters()) if p.requires_grad]
        self._setup, self._extra = setup, list(extra.parameters())
        self._make_optimisers(_muon_kernels(student, extra, setup.pretrained) if settings.name == "Muon" else set())
        # Small gradients underflow in FP16, so there the loss is scaled up, as far as stays finite.
        self.scaled = dtype == torch.float16
        self.loss_scale = torch.full((), 1024.0 if self.scaled else 1.0, device=self.parameters[0].device)
        self._sound = average.statistics.clone()

    def _make_optimisers(self, for_muon: set[nn.Parameter]) -> None:
        setup, settings, device = self._setup, self.settings, self.parameters[0].device
        # The loss is a sum over the batch, so a decay that is added to the gradient grows with the batch too.
        decay = settings.weight_decay * (setup.batch_size / NOMINAL_BATCH if settings.name in ("SGD", "Adam") else 1)
        share = setup.recipe.pretrained.rate
        slowed = set(setup.pretrained.parameters()) if share != 1 else set()

        def groups(parameters: list[nn.Parameter]) -> list[dict[str, Any]]:
            return [
                {"params": members, "weight_decay": decay if is_kernel else 0.0, "share": share if is_slowed else 1}
                for is_slowed in (False, True)
                for is_kernel in (True, False)
                if (members := [p for p in parameters if (p in slowed, p.ndim > 1) == (is_slowed, is_kernel)])
            ]

        if settings.name == "SGD":
            own: dict[str, Any] = {"momentum": settings.momentum, "nesterov": settings.momentum > 0}
        else:
            own = {"betas": (settings.momentum, 0.999), "capturable": device.type == "cuda"}
        optimiser_type = getattr(torch.optim, settings.name.replace("Muon", "AdamW"))
        self.optimiser = optimiser_type(
            groups([p for p in self.parameters if p not in for_muon]), lr=settings.lr0, fused=True, **own
        )
        self.optimisers = {"state": self.optimiser}
        if kernels := groups([p for p in self.parameters if p in for_muon]):
            self.optimisers["muon"] = Muon(kernels, settings.momentum, setup.dtype)
        if settings.name == "SGD":  # Or a refused first step would leave these unset.
            for parameter in self.parameters:
                self.optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)

    def step(self, loss: Tensor, rates: Tensor) -> Tensor:
        """`rates` holds the learning rate and the average's. Returns whether the step was taken."""
        (loss * self.loss_scale).backward()
        for parameter in self._extra:  # Used in some steps only, so DistributedDataParallel doesn't hold them.
            if parameter.grad is not None:
                ranks.average(parameter.grad)
        statistics = ranks.average(self.average.statistics)
        norm = nn.utils.get_total_norm([p.grad for p in self.parameters if p.grad is not None])
        finite = (norm + ranks.average(loss.detach().clone()) + statistics.sum()).isfinite()
        for optimiser in self.optimisers.values():
            for group in optimiser.param_groups:
                group["lr"] = group["share"] * (float(rates[0]) if rates.is_cpu else rates[0])
            # A fused optimiser divides the gradients by the first of these, and does nothing if the second is set.
            optimiser.grad_scale = torch.maximum(norm / (self.settings.clip_norm or torch.inf), self.loss_scale)
            optimiser.found_inf = 1 - finite.float()
            optimiser.step()
            optimiser.zero_grad()
        self._sound.copy_(statistics.copy_(torch.where(finite, statistics, self._sound)))
        self.average.update(rates[1] * finite)
        if self.scaled:
            self.loss_scale.mul_(torch.where(finite, 1.001, 0.5)).clamp_(1, 65536)
        return finite

    def forget(self) -> None:
        """Clear the momenta, in place, where a replayed step will look for them."""
        for optimiser in self.optimisers.values():
            for state in optimiser.state.values():
                for tensor in state.values():
                    tensor.zero_()

    def state_dict(self) -> dict[str, Any]:
        states = {key: optimiser.state_dict()["state"] for key, optimiser in self.optimisers.items()}
        return states | {"loss_scale": self.loss_scale}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Call it once the modules have their own state back."""
        if "muon" in self.optimisers and "muon" not in state:  # Weedling 0.1.0 gave a checkpoint's kernels to AdamW.
            self._make_optimisers(set())
        for key, optimiser in self.optimisers.items():
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state[key]})
        if self.scaled:
            self.loss_scale.copy_(state["loss_scale"])
        self._sound.copy_(self.average.statistics)


def _muon_kernels(student: nn.Module, extra: nn.Module, pretrained: nn.Module) -> set[nn.Parameter]:
    """The kernels between wide maps. A pretrained timm backbone, the first and last layers and all else are AdamW's."""
    kept = set(pretrained.modules())
    blocks = [
        block
        for block in (*student.modules(), *extra.modules())
        if isinstance(block, Conv) or (isinstance(block, Timm) and block not in kept)
    ]
    return {p for p in nn.ModuleList(blocks).parameters() if p.ndim > 1 and min(p.shape[:2]) > 4}
