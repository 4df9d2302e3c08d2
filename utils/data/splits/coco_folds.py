"""COCO's standard labelled subsets, as Unbiased Teacher's COCO_supervision.txt gives them."""

from pathlib import Path

from weedling.utils.data.annotations.json_formats import load_json
from weedling.utils.data.locating import missing_entry_error, resolve_entry
from weedling.utils.data.splits.parts import Dataset
from weedling.utils.errors import UserError


def standard_fold(dataset: Dataset, share: float, fold: int) -> list[Path] | None:
    """The photos of a published fold, or None if none has this share."""
    spec = dataset.spec
    if not spec.folds:
        return None
    if not (files := resolve_entry(spec.folds, dataset.root, spec)):
        raise missing_entry_error(spec.folds, "folds", dataset.root, spec)
    folds = next(
        (by_fold for percent, by_fold in load_json(files[0]).items() if abs(float(percent) - 100 * share) < 1e-9), None
    )
    if folds is None:
        return None
    if str(fold) not in folds:
        raise UserError(f"{files[0]} has folds {', '.join(folds)}, and no --fold {fold}.")
    # The positions count the photos that have a box, in the order of their ids, which is that of their names.
    content = load_json(resolve_entry(spec.labels[0], dataset.root, spec)[0])
    boxed = {annotation["image_id"] for annotation in content["annotations"] if not annotation.get("iscrowd")}
    names = [image["file_name"] for image in sorted(content["images"], key=lambda i: i["id"]) if image["id"] in boxed]
    by_name = {photo.name: photo for photo in dataset.train}
    try:
        return [by_name[names[position]] for position in folds[str(fold)]]
    except (KeyError, IndexError):
        raise UserError(f"{files[0]} counts on the whole of train2017, and some of it is missing.") from None
