"""Contact sheets of training batches."""

from collections.abc import Sequence
from pathlib import Path

from weedling.utils.batches.augment import AugmentedBatch
from weedling.utils.imaging.drawing import captions, save_sheet, sheet_cell

IMAGES_SHOWN = 9  # Of each batch


def save_batches(file: Path, batches: Sequence[AugmentedBatch], names: Sequence[str]) -> None:
    cells = []
    for batch in batches:
        images = (batch.images[:IMAGES_SHOWN] * 255).byte().permute(0, 2, 3, 1).cpu().numpy()
        for index, pixels in enumerate(images):
            own = batch.targets[batch.targets.image == index]
            texts = captions(names, own.classes, own.scores)
            cells.append(sheet_cell(pixels, own.boxes / len(pixels), own.classes, texts))
    save_sheet(file, cells)
