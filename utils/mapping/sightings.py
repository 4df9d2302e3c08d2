"""From the sightings of plants in overlapping photos to one point for each plant."""

import itertools
from dataclasses import dataclass, fields, replace

import numpy as np
import shapely
from scipy.spatial import KDTree

MIN_OVERLAP = 0.3  # IoU of two sightings of one plant
# A plant is found in at least this share of the photos that show its place. The map then has about as many plants as
# one look at each place would find.
MIN_VOTE = 0.45
PIECE_SHARE = 0.5  # A box cut by a photo's edge is a piece of a plant that holds this much of it.


@dataclass(frozen=True, eq=False)
class Sightings:
    """Boxes on the ground, in metres. After `merge`, each row is a plant."""

    outlines: np.ndarray  # [N, 4, 2]
    middles: np.ndarray  # [N, 2]
    photos: np.ndarray  # The number of its photo
    classes: np.ndarray
    scores: np.ndarray
    leaf_areas: np.ndarray  # Square metres, or NaN
    errors: np.ndarray  # The radius that holds 95% of true places
    slacks: np.ndarray  # By how much its photo may disagree with others
    is_cut: np.ndarray  # By its photo's edge
    counts: np.ndarray  # How many sightings it stands for

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: np.ndarray) -> "Sightings":
        return Sightings(*(getattr(self, field.name)[which] for field in fields(self)))

    @classmethod
    def joined(cls, parts: list["Sightings"]) -> "Sightings":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def merge(seen: Sightings, views: np.ndarray) -> Sightings:
    """`views` are Shapely polygons of the ground that each photo searched, by the photos' numbers.

    Each look at a place adds the model's false boxes, so a plant must be found in a good share of its views. Boxes
    that a photo's edge cuts count only where no whole plant accounts for them.
    """
    whole, pieces = _voted(seen[~seen.is_cut], views, True), seen[seen.is_cut]
    shapes, plants = shapely.polygons(pieces.outlines), shapely.polygons(whole.outlines)
    piece, plant = shapely.STRtree(plants).query(shapes)
    smaller = np.minimum(shapely.area(shapes)[piece], shapely.area(plants)[plant])
    is_held = shapely.area(shapely.intersection(shapes[piece], plants[plant])) > PIECE_SHARE * smaller
    is_alike = (pieces.classes[piece] == whole.classes[plant]) & (pieces.photos[piece] != whole.photos[plant])
    is_new = ~np.isin(np.arange(len(pieces)), piece[is_held & is_alike])
    return Sightings.joined([whole, _voted(pieces[is_new], views, False)])


def share_leaves(seen: Sightings, views: np.ndarray) -> Sightings:
    """For cover: every sighting, with its leaves divided by the number of views of its place.

    Their sum over a plot is then the mean of what each look found, however differently the photos box a plant.
    """
    photo, shown = shapely.STRtree(shapely.points(seen.middles)).query(views, "contains")
    looks = np.bincount(shown, minlength=len(seen)).clip(1)
    return replace(seen, leaf_areas=seen.leaf_areas / looks)[np.sort(shown[photo == seen.photos[shown]])]


def _voted(seen: Sightings, views: np.ndarray, needs_whole_view: bool) -> Sightings:
    if not len(seen):
        return seen
    seeds, plant = np.unique(_seeds(seen), return_inverse=True)
    plants = _averaged(seen, seeds, plant)
    shapes = shapely.polygons(plants.outlines) if needs_whole_view else shapely.points(plants.middles)
    photo, shown = shapely.STRtree(shapes).query(views, "contains")
    looks = np.union1d(shown * len(views) + photo, plant * len(views) + seen.photos) // len(views)
    return plants[plants.counts >= MIN_VOTE * np.bincount(looks, minlength=len(plants))]


def _seeds(seen: Sightings) -> np.ndarray:
    """For each sighting, the one that leads its plant.

    The sighting that most others agree with leads first, and takes its best match from each other photo.
    """
    first, second, affinity = _links(seen)
    order = np.lexsort((-affinity, first))
    starts, others = np.searchsorted(first[order], np.arange(len(seen) + 1)).tolist(), second[order]
    seeds, photos = [-1] * len(seen), seen.photos.tolist()
    for seed in np.lexsort((-seen.scores, -np.bincount(first, affinity, len(seen)))).tolist():
        if seeds[seed] < 0:
            seeds[seed], used = seed, {photos[seed]}
            for other in others[starts[seed] : starts[seed + 1]].tolist():
                if seeds[other] < 0 and photos[other] not in used:
                    seeds[other] = seed
                    used.add(photos[other])
    return np.array(seeds)


def _links(seen: Sightings) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of sightings that may be one plant, and how alike they are.

    Photos with other headings box a plant along other axes, so each is taken as a square of its box's area.
    """
    sides = np.sqrt(shapely.area(shapely.polygons(seen.outlines)))
    near = KDTree(seen.middles).query_ball_point(seen.middles, 0.7 * sides + 2 * seen.slacks)
    first = np.repeat(np.arange(len(seen)), [len(each) for each in near])
    second = np.fromiter(itertools.chain.from_iterable(near), int, len(first))
    distance = np.hypot(*(seen.middles[first] - seen.middles[second]).T)
    slack = np.hypot(seen.slacks[first], seen.slacks[second])
    small, large = np.minimum(sides[first], sides[second]), np.maximum(sides[first], sides[second])
    shared = small * ((small + large) / 2 - (distance - slack).clip(0)).clip(0, small)
    overlap = shared / np.maximum(small**2 + large**2 - shared, 1e-12)
    affinity = overlap / (1 + distance / (large + slack)) * np.where(seen.classes[first] == seen.classes[second], 2, 1)
    kept = (overlap > MIN_OVERLAP) & (seen.photos[first] != seen.photos[second])
    return first[kept], second[kept], affinity[kept]


def _averaged(seen: Sightings, seeds: np.ndarray, plant: np.ndarray) -> Sightings:
    """A plant has its seed's outline, its sightings' mean place, and the class with the highest sum of scores."""
    counts, leads = np.bincount(plant), seen[seeds]

    def mean(values: np.ndarray) -> np.ndarray:
        known = ~np.isnan(values)
        sums, number = (np.bincount(plant[known], each, len(seeds)) for each in (values[known], None))
        return np.where(number > 0, sums / np.maximum(number, 1), np.nan)

    votes = np.zeros((len(seeds), seen.classes.max() + 1))
    np.add.at(votes, (plant, seen.classes), seen.scores)
    classes, middles = votes.argmax(1), np.column_stack([mean(axis) for axis in seen.middles.T])
    scatter = np.sqrt(mean(((seen.middles - middles[plant]) ** 2).sum(1)) * counts / np.maximum(counts - 1, 1))
    return Sightings(
        leads.outlines + (middles - leads.middles)[:, None],
        middles,
        leads.photos,
        classes,
        mean(np.where(seen.classes == classes[plant], seen.scores, np.nan)),
        mean(seen.leaf_areas),
        np.hypot(mean(seen.errors), 2 * scatter),
        leads.slacks,
        leads.is_cut,
        counts,
    )
