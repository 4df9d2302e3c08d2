"""The shipped dataset YAMLs, on small replicas of the publishers' layouts, and downloads from a local server."""

import hashlib
import http.server
import io
import json
import tarfile
import threading
import zipfile
from pathlib import Path

import numpy as np
import py7zr
import pytest
from PIL import Image
from support import ROOT, fingerprint, photo, rows, shell, small_field, write

from weedling.models import releases
from weedling.utils.data.dataset import open_dataset
from weedling.utils.data.fetching import unpack
from weedling.utils.data.splits.split import split_dataset
from weedling.utils.errors import UserError

BOX = (20, 10, 60, 40)


@pytest.fixture
def home():
    return Path("datasets").absolute()


def first_rows(name):
    dataset = open_dataset(name)
    assert dataset.val and not set(dataset.val) & set(dataset.train + dataset.unlabeled)
    return rows(dataset, split_dataset(dataset, None, 0).labeled[0].image)


def coco(names, categories):
    return {
        "images": [{"id": n, "file_name": name, "width": 200, "height": 100} for n, name in enumerate(names)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(categories)],
        "annotations": [
            {"id": n, "image_id": n, "category_id": len(categories) - 1, "bbox": [20, 10, 40, 30]}
            for n in range(len(names))
        ],
    }


def test_the_users_command_trains_on_cottonweed(home, hub):
    root = home / "CottonWeedDet12"
    for number in range(125):
        stem = f"2021080{1 + number % 5}_iPhoneSE_YL_{number}"
        photo(root / "weedImages" / f"{stem}.jpg", (200, 100) if number % 2 else (100, 200))
        shape = {"name": "rect", "x": 20, "y": 10, "width": 40, "height": 30}
        region = {"shape_attributes": shape, "region_attributes": {"CottonWeed": {"Purslane": True}}}
        entry = {
            "filename": f"{stem}.jpg",
            "size": 1,
            "regions": region if number % 3 else [region],
            "file_attributes": {},
        }
        write(root / "annotation_VGG_json" / f"{stem}.json", {f"via_{stem}": entry})
        write(root / "annotation_YOLO_txt" / f"{stem}.txt", "0 0.5 0.5 0.1 0.1")
    dataset, before = open_dataset("cottonweed.yaml"), fingerprint(root)
    assert all(rows(dataset, image) == [("Purslane", *BOX)] for image in dataset.train)
    assert len({image.name[:8] for image in dataset.val}) == 1 and len(dataset.train) == 100
    result = shell("train_ssod", "--data cottonweed.yaml --labeled 1% --steps 4 --imgsz 64 --noplots")
    assert result.returncode == 0, result.stderr
    summary = json.loads(Path("runs/train/exp/summary.json").read_text())
    assert (summary["labeled"], summary["unlabeled"], len(summary["missing_classes"])) == (1, 99, 11)
    assert fingerprint(root) == before


@pytest.mark.parametrize("labels", ["bboxes", "bboxes/CropAndWeed"])
def test_cropandweed_variants(home, labels):
    root = home / "CropAndWeed"
    for session in range(3):
        photo(root / f"images/ave-000{session}-0001.jpg")
        lines = [f"{10 * n},10,{10 * n + 9},40,{label},1,1" for n, label in enumerate((9, 94, 65, 255, 21))]
        write(root / labels / f"ave-000{session}-0001.csv", "\n".join(lines))
    write(root / labels / "ave-0357-0008.csv", "1,1,9,9,1,1,1")  # It has no photo.
    expected = {
        "cropandweed": ["Sugar beet", "Soy", "Grasses"],
        "cropandweed-fine24": ["Sugar beet", "Soy", "Grasses"],
        "cropandweed-cropsorweed9": ["Sugar beet", "Soy", "Weed"],
        "cropandweed-croporweed2": ["Crop", "Crop", "Weed"],
    }
    for name, classes in expected.items():
        found = sorted(first_rows(name), key=lambda row: row[1])
        assert [row[0] for row in found] == [*classes, "ignored", "ignored"] and found[1][1:] == (10, 10, 19, 40)
    fine, nine, two = (open_dataset(name).annotations.classes for name in list(expected)[1:])
    for raw in map(str, range(100)):
        index = fine.resolve(raw, "")
        assert (nine.resolve(raw, ""), two.resolve(raw, "")) == (min(index, 8), -1 if index < 0 else int(index >= 8))


@pytest.mark.parametrize(
    ("name", "folder", "category", "expected"),
    [
        ("palmer", "Palmer", "weed: amaranthus palmeri (BBCH51-59 - bushy)", "SPA-2"),
        ("radishwheat", "RadishWheat", "weed: raphanus raphanistrum (BBCH10-13)", None),
        ("roboweedmap", "RoboWeedMap", "weed: poaceae", None),
    ],
)
def test_weed_ai_downloads(home, name, folder, category, expected):
    names = [photo(home / folder / f"images/{n}.jpg").name for n in range(5)]
    write(home / folder / "weedcoco.json", coco([f"images/{names[0]}", *names[1:]], [category]))
    assert first_rows(name) == [(expected or category, *BOX)]


def test_growingsoy_is_split_by_track(home):
    root = home / "GrowingSoy/soy-segmentation-ds-0047fc2/labeled"
    videos = [
        line.split("**/")[1][:17] for line in (ROOT / "data/growingsoy.yaml").read_text().split("\n") if "GX0" in line
    ]
    for frame, part in enumerate(("train", "valid")):
        names = [photo(root / part / f"{video}_frame{frame}_jpg.rf.0a.jpg").name for video in videos]
        write(root / part / "_annotations.coco.json", coco(names, ["soy", "caruru_weed", "grassy_weed", "soy_plant"]))
    dataset = open_dataset("growingsoy")
    assert first_rows("growingsoy") == [("soy_plant", *BOX)] and len(dataset.train) == len(dataset.val) == 12
    assert {image.name[9:17] for image in dataset.val} == {
        f"GX010{n}" for n in ("015", "104", "163", "189", "220", "233")
    }


def test_coco_folds_count_annotated_photos_by_id(home):
    for part in ("train2017", "val2017"):
        content = coco([photo(home / "coco" / part / f"{part[0]}{n}.jpg").name for n in range(6)], ["person"])
        content["images"].reverse()
        del content["annotations"][1]
        write(home / f"coco/annotations/instances_{part}.json", content)
    write(home / "coco/COCO_supervision.txt", json.dumps({"1.0": {"0": [0], "1": [3, 1]}}))
    split = split_dataset(open_dataset("coco"), "1%", 1)
    assert [record.image.name for record in split.labeled] == ["t2.jpg", "t4.jpg"] and len(split.unlabeled) == 4


def mask(file, value):
    values = np.zeros((100, 200, *np.shape(value)), np.uint8)
    values[10:40, 20:60] = value
    Image.fromarray(values).save(write(file, b""))


def test_the_domain_adaptation_pairs(home):
    for day in (1, 2, 3):
        beet, sunflower = home / f"ijrr_sugarbeets_2016_annotations/CKA_16050{day}", home / f"sunflower/jesi_05_1{day}"
        photo(beet / "images/rgb/frame.png"), mask(beet / "annotations/dlp/colorCleaned/frame.png", (255, 0, 0))
        photo(sunflower / f"rgb/{day}.png"), mask(sunflower / f"gt/{day}.png", 1)
        for city, value in (("bonn", 10), ("zurich", 20)):
            photo(home / f"uav-{city}/images/rgb/{day}.png"), mask(home / f"uav-{city}/annotations/{day}.png", value)
            write(home / f"uav-{city}/split.yaml", {"train": ["1.png"], "valid": ["2.png"], "test": ["3.png"]})
    plants = {"sugarbeet": "weed", "sunflower": "crop", "uav-bonn": "crop", "uav-zurich": "weed"}
    for source, target in (("sugarbeet", "sunflower"), ("uav-bonn", "uav-zurich")):
        for first, second in ((source, target), (target, source)):
            dataset = open_dataset(f"{first}-to-{second}")
            assert first_rows(f"{first}-to-{second}") == [(plants[first], *BOX)]
            assert rows(dataset, dataset.val[0]) == [(plants[second], *BOX)]
            assert dataset.unlabeled == open_dataset(second).train


@pytest.mark.parametrize("name", sorted(file.name for file in (ROOT / "data").glob("*.yaml")))
def test_missing_data_says_where_to_get_it(name, home):
    with pytest.raises(UserError, match=rf"Get it from http.*size: .*licence: .*so that {home}"):
        open_dataset(name)


@pytest.fixture
def server(monkeypatch):
    """Serves `files` with ranges, on loopback. The first answer breaks off if `drop` is set."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            served.starts.append(start)
            if self.path not in served.files:
                return self.send_error(404)
            content = served.files[self.path][start:]
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return self.wfile.write(content[: 1000 if served.drop and not start else None])

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.files, served.starts, served.drop, served.url = {}, [], False, f"http://127.0.0.1:{served.server_port}"
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


@pytest.mark.parametrize("suffix", ["7z", "zip", "tar"])
def test_a_download_resumes_is_checked_and_unpacks(tmp_path, server, suffix):
    source, archive = small_field(tmp_path / "published", 3, 1).parent, tmp_path / f"packed.{suffix}"
    opener, add = {
        "7z": (py7zr.SevenZipFile, "write"),
        "zip": (zipfile.ZipFile, "write"),
        "tar": (tarfile.open, "add"),
    }[suffix]
    with opener(archive, "w") as packed:
        for file in source.rglob("*.*"):
            getattr(packed, add)(file, f"Set/{file.relative_to(source)}")
    server.files[f"/Set.{suffix}/content"], server.drop = archive.read_bytes(), True

    def fetch(digest):
        files = [{"url": f"{server.url}/Set.{suffix}/content", "checksum": f"md5:{digest}"}]
        keys = {"path": "Set", "train": "images/train", "val": "images/val", "nc": 3, "source": {"files": files}}
        return open_dataset(str(write(tmp_path / "mine/set.yaml", keys)), download=True)

    right = hashlib.md5(archive.read_bytes()).hexdigest()
    for digest, cause in (("00", "Run again to continue"), ("00", "checksum"), (right, "Run again to continue")):
        with pytest.raises(UserError, match=cause):
            fetch(digest)
        assert not (tmp_path / "mine/Set").exists()
    assert len(fetch(right).train) == len(fetch(right).train) == 3 and server.starts == [0, 1000, 0, 1000]
    assert sorted(map(str, fingerprint(tmp_path / "mine/Set").values())) == sorted(
        map(str, fingerprint(source).values())
    )


@pytest.mark.parametrize("member", ["../out.txt", "/out.txt", "a\\..\\..\\out.txt", "link"])
def test_an_archive_may_not_lead_out_of_its_folder(tmp_path, member):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo("fine.txt"), io.BytesIO())
        entry = tarfile.TarInfo(member)
        entry.type, entry.linkname = tarfile.SYMTYPE if member == "link" else tarfile.REGTYPE, ".."
        tar.addfile(entry, io.BytesIO())
    with pytest.raises(UserError, match="is refused"):
        unpack(tmp_path / "a.tar", Path())
    assert not list(Path().iterdir()) and not (tmp_path / "out.txt").exists()


def test_a_release_is_downloaded_once_or_says_where_to_put_it(tmp_path, server, monkeypatch):
    monkeypatch.setenv("WEEDLING_CACHE", str(tmp_path))
    monkeypatch.setattr(releases, "RELEASE_URL", f"{server.url}/")
    server.files["/yolov5s.pt"] = b"weights"
    assert [releases.find_weights(name).read_bytes() for name in ("yolov5s.pt", "yolov5s")] == [b"weights"] * 2
    assert server.starts == [0]
    with pytest.raises(UserError, match=f"save it as {tmp_path}/weights/yolov5m.pt"):
        releases.find_weights("yolov5m.pt")
