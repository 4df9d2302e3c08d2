"""--batch-size -1: the batch that fits a GPU's memory."""

import copy

import torch

from weedling.models.yolo import Model
from weedling.utils.devices import autocast

SHARE = 0.5  # Of the free memory. The rest is for augmentation, the teacher and validation.
LARGEST = 128  # More would leave a run with too few steps
ON_CPU = 16


def fitting_batch(model: Model, side: int, device: torch.device, dtype: torch.dtype) -> int:
    """An even number, from the memory that two small batches take."""
    if device.type != "cuda":
        return ON_CPU
    probe, peaks = copy.deepcopy(model).to(device).train(), []
    for count in (1, 2):
        torch.cuda.reset_peak_memory_stats(device)
        with autocast(device, dtype):
            logits = probe.head(probe.features(torch.zeros(count, 3, side, side, device=device)))
        logits.sum().backward()
        probe.zero_grad()
        peaks.append(torch.cuda.max_memory_allocated(device))
    del probe, logits
    torch.cuda.empty_cache()
    each = max(peaks[1] - peaks[0], peaks[1] / 4)  # Fixed workspaces can hide the growth.
    free = torch.cuda.mem_get_info(device)[0]
    return int(min(max((SHARE * free - peaks[0]) / each, 2), LARGEST)) // 2 * 2
