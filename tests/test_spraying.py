"""spray.py's schedule, on replays of drawn ground where a pixel is a centimetre."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import yaml
from squares import Squares
from strips import CROP, RATE, WEED, film, ground, views
from support import ROOT, write

from weedling import spray
from weedling.benchmarks import passes
from weedling.models.metadata import OperatingPoint
from weedling.utils.errors import UserError
from weedling.utils.imaging.decoding import write_image
from weedling.utils.imaging.video import Video
from weedling.utils.spraying import job
from weedling.utils.spraying.boom import Boom
from weedling.utils.spraying.commands import HEARTBEAT, Command, Status
from weedling.utils.spraying.grid import GroundGrid
from weedling.utils.spraying.planner import Plan
from weedling.utils.spraying.summary import top_speed
from weedling.utils.spraying.valves import Valves

BOOM = {"nozzles": 4, "nozzle_width": 0.32, "footprint": [1.28, 0.96], "camera_ahead": 1.48, "valve_delay": 0.05}
BOOM |= {"margin": 0.04}  # The view begins 1 m ahead of the nozzles.
PLANTS = (8, 120, 16, 20, WEED), (56, 180, 16, 12, WEED), (104, 150, 16, 16, CROP)
STEADY = range(0, 353, 16)  # 1.6 m/s


@pytest.fixture
def replay(tmp_path, monkeypatch):
    def run(frames, backend=None, boom=(), **options):
        monkeypatch.setattr(job, "open_backend", lambda *_: backend or Squares())
        file, source = write(tmp_path / "boom.yaml", BOOM | dict(boom)), film(tmp_path / "pass.mp4", frames)
        return spray.run(
            **{"weights": "any", "source": source, "boom": file, "latency": 0.02, "nosave": True} | options
        )

    return run


def logged(summary):
    rows = [line.split(",") for line in (summary["folder"] / "commands.log").read_text().splitlines()]
    return np.array([float(row[2]) for row in rows]), np.array([list(map(int, row[3])) for row in rows])


def wet(summary, distances=STEADY):
    """For each nozzle, the centimetres up the strip at which its spray began and ended."""
    times, valves = logged(summary)
    places = np.interp(times[1:] + BOOM["valve_delay"], np.arange(len(distances)) / RATE, distances) - 100
    return [places[changes != 0].tolist() for changes in np.diff(valves, axis=0).T]


def near(*nozzles, within=2.5):
    return [pytest.approx(places, abs=within) for places in nozzles]


EXPECTED = near([116, 144], [176, 196], [176, 196], [])


@pytest.mark.parametrize("options", [{}, {"speed": 1.6}, {"latency": 0.3}, {"boom": {"camera_delay": 0.2}}])
def test_each_weed_opens_the_nozzles_over_it_for_its_length_and_margin(replay, options, capsys):
    summary = replay(views(ground(460, *PLANTS), STEADY), **options)
    times, valves = logged(summary)
    assert wet(summary) == EXPECTED and summary["counts"] == {"weed": 2, "maize": 1}
    assert np.diff(times).max() <= HEARTBEAT + 0.0011 and not valves[[0, -1]].any()
    assert summary["speed"]["median"] == pytest.approx(1.6, rel=0.01)
    assert "no operating point" in capsys.readouterr().out


@pytest.mark.parametrize(("forward", "turns"), [("left", 1), ("bottom", 2), ("right", 3)])
def test_the_camera_may_be_mounted_any_way_round(replay, forward, turns):
    frames = [np.ascontiguousarray(np.rot90(each, turns)) for each in views(ground(460, *PLANTS), STEADY)]
    assert wet(replay(frames, boom={"forward": forward, "footprint": [1.28, 0.96][:: (-1) ** turns]})) == EXPECTED


def test_the_schedule_follows_a_changing_speed_and_a_drift_to_the_side(replay):
    distances = np.cumsum([0, *np.linspace(8, 20, 26)]).round().astype(int)
    frames = views(ground(470, (40, 30, 12, 20, WEED), (110, 200, 12, 20, WEED), width=200), distances)
    summary = replay([each[:, 3 * min(index, 12) :][:, :128] for index, each in enumerate(frames)])
    assert wet(summary, distances) == near([26, 54], [], [196, 224], [], within=3.5)


def test_nozzles_may_have_their_own_places_and_widths(replay):
    boom = {"nozzles": 3, "nozzle_centres": [0, -0.5, 5], "nozzle_width": [0.1, 0.3, 1]}
    assert wet(replay(views(ground(460, *PLANTS), STEADY), boom=boom)) == near([176, 196], [116, 144], [])


def test_the_models_operating_point_sets_the_thresholds_and_guards_the_crop(replay):
    frames = views(ground(460, (2, 120, 10, 60, WEED), (18, 145, 10, 10, CROP)), STEADY)
    point = OperatingPoint({"maize": 0.5, "weed": 0.5}, ("maize",), guard_margin=0.2)
    assert wet(replay(frames))[0] == near([116, 184])[0]
    assert wet(replay(frames, Squares(operating_point=point)))[0] == near([116, 143, 157, 184])[0]
    strict = replace(point, thresholds={"maize": 0.5, "weed": 0.95})
    assert wet(replay(frames, Squares(operating_point=strict))) == [[]] * 4


@pytest.mark.parametrize(("mistakes", "crop_seen", "sprayed"), [(1, False, True), (2, True, False), (4, True, True)])
def test_ground_with_a_crop_on_it_is_sprayed_only_if_most_frames_see_a_weed(mistakes, crop_seen, sprayed):
    grid, plant = GroundGrid(Boom(4, (0.32,), (1.28, 0.96), 1.48, 0)), np.array([[1.4, 0.1, 1.5, 0.2]])
    grid.move_to(np.zeros(2))
    for frame in range(600):  # More than a byte can count
        is_mistaken = frame % 6 < mistakes
        grid.vote(plant[:is_mistaken], plant[: crop_seen and not is_mistaken], plant[:0])
    assert grid.wanted().any(0).tolist() == [False, False, sprayed, False]


@pytest.mark.parametrize("speed", [None, 1.6])
def test_valves_close_while_the_machine_stands_or_backs(replay, speed):
    distances = [*range(0, 225, 16), *[224] * 8, *range(216, 180, -8)]
    summary = replay(views(ground(460, (8, 60, 16, 200, WEED)), distances), speed=speed)
    times, valves = logged(summary)
    assert valves[times < 1.4].any() and not valves[times > 1.75].any() and summary["status_seconds"]["SLOW"] > 0.9


def test_ground_that_cant_be_followed_closes_the_valves_unless_the_speed_is_given(replay, capsys):
    frames = views(ground(460, (8, 60, 16, 200, WEED)), range(0, 225, 16)) + [np.zeros((96, 128, 3), np.uint8)] * 8
    times, valves = logged(replay(frames))
    assert valves.any() and not valves[times > 1.75].any() and "can't be measured" in capsys.readouterr().out
    times, valves = logged(replay(frames, speed=1.6))
    assert valves[times > 1.75].any()


def test_a_weed_that_is_reached_before_its_command_is_left_rather_than_sprayed_late(replay, capsys):
    summary = replay(views(ground(600, *PLANTS), range(0, 500, 16)), latency=1.5, boom={"timeout": 2})
    assert not logged(summary)[1].any() and "weeds may have been missed" in capsys.readouterr().out


def test_a_wrong_speed_and_a_swapped_footprint_are_pointed_out(replay, capsys):
    replay(views(ground(460), STEADY[:5]), speed=5.76, boom={"footprint": [0.96, 1.28]})
    assert re.search(r"another shape.*--speed is 5.76 m/s, but the image moved at 2.1", capsys.readouterr().out, re.S)


def test_a_replay_draws_the_wet_ground_and_reports_its_share(replay):
    summary = replay(views(ground(460, *PLANTS), STEADY), nosave=False)
    assert summary["share_sprayed"] == pytest.approx((28 + 2 * 20) / (4 * 272), rel=0.1)
    assert json.loads((summary["folder"] / "summary.json").read_text())["share_sprayed"] == summary["share_sprayed"]
    frames = [pixels for _, pixels in Video(summary["folder"] / "replay.mp4")]
    pixels = frames[6][::-1].astype(int)  # From 96 cm up the strip
    is_blue = pixels[..., 2] > pixels[..., 0] + 40
    assert len(frames) == len(STEADY) and is_blue[22:46, 27:31].mean() > 0.8 and is_blue[:50, 100:].mean() < 0.1
    assert frames[-1].mean() < 0.7 * frames[0].mean()  # The nozzles never reached it.


def test_a_plan_that_is_a_little_later_than_the_last_makes_no_valve_chatter():
    commands, wanted = [], np.array([[0], [0], [1], [1], [0]], bool)
    valves = Valves(1, commands.append)
    for start, now in [(0, 0), (0, 0.021), (0.003, 0.022), (0.003, 0.044), (0.006, 0.045)]:
        valves.follow(Plan(Status.RUN, 1, wanted, 7, start, 0.01))
        valves.tick(now)
    assert [(each.seconds, *each.valves) for each in commands] == [(0, False), (0.021, True), (0.044, False)]


def test_a_plan_that_was_far_ahead_holds_no_valve_open():
    commands, wanted = [], np.arange(40)[:, None] > 30
    valves = Valves(1, commands.append)
    for start in (-0.35, 0):
        valves.follow(Plan(Status.RUN, 1, wanted, 0, start, 0.01))
        valves.tick(0.001)
    assert [each.valves for each in commands] == [(True,), (False,)]


def test_crops_are_looked_for_even_when_classes_leaves_them_out_and_are_never_sprayed(replay):
    frames = views(ground(460, *PLANTS), STEADY)
    assert replay(frames, classes="weed")["counts"] == {"weed": 2, "maize": 1}
    assert wet(replay(frames, classes="maize")) == [[]] * 4


def test_the_top_speed_is_bound_by_the_frame_rate_or_by_the_latency():
    boom = Boom(4, (0.32,), (1.28, 0.96), 1.48, 0.05, margin=0.06)
    assert top_speed(boom, 0.1, 0.05) == pytest.approx(2.4) and top_speed(boom, 0.1, 0.75) == pytest.approx(1.9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"boom": {"nozzle_width": 25}}, "`nozzle_width` is 25"),
        ({"boom": {"valve_delay": 20}}, "`valve_delay` is 20"),
        ({"boom": {"margin": float("nan")}}, "`margin` is nan"),
        ({"boom": {"nozzle_width": [0.1, 0.2]}}, "has 2 values, but there are 4 nozzles"),
        ({"boom": {"nozzle_centres": [0]}}, "has 1 values"),
        ({"boom": {"footprint": 1}}, "two lengths"),
        ({"boom": {"margn": 0.1}}, "Is it `margin`"),
        ({"boom": {"camera_delay": 0.5}}, "too old"),
        ({"speed": 0.05}, "min_speed"),
        ({"source": ROOT / "README.md"}, "not a video"),
        ({"source": "gone.mp4"}, "no video"),
        ({"on_command": print}, "--latency"),
        ({"latency": None, "on_command": "print"}, "function"),
        ({"latency": None, "udp": ":5005"}, "HOST:PORT"),
        ({"latency": None, "udp": "127.0.0.1"}, "HOST:PORT"),
        ({"latency": None, "serial": "no-such-port"}, "can't be opened"),
        ({"backend": Squares(crops=None)}, "the crop could be sprayed"),
    ],
)
def test_bad_input_is_refused_before_any_command(replay, options, message, tmp_path):
    with pytest.raises(UserError, match=re.escape(message)):
        replay(views(ground(100), [0]), **options)
    assert not (tmp_path / "cwd/runs").exists()


def test_the_docs_boom_and_line_are_what_the_code_reads_and_writes(tmp_path):
    page = (ROOT / "docs/boom.md").read_text()
    text = re.search(r"```yaml\n(.*?)```", page, re.S)[1]
    assert Boom.read(write(tmp_path / "boom.yaml", text)).nozzles == yaml.safe_load(text)["nozzles"]
    assert Command(17, 12.345, (False, True, True, False), "RUN").line in page
    assert all(f"`{name}`" in page for name in (*Status.__members__, *Boom.__dataclass_fields__))


def test_the_benchmark_scores_a_pass_against_the_stills(tmp_path, monkeypatch):
    monkeypatch.setattr(passes, "open_backend", lambda *_: Squares(count_thresholds={"maize": 0.95}))
    for index in range(4):
        plants = (10 + 20 * index, 15, 14, 14, WEED), (100 - 20 * index, 65, 14, 14, CROP)
        write_image(tmp_path / f"photos/{index}.png", ground(96, *plants, seed=index))
    figures = passes.measure(passes.Options("any", str(tmp_path / "photos")))
    assert figures["plants in the stills"] == figures["plants counted in the pass"] == 4
    assert (figures["weeds wet"], figures["crops wet"]) == (1, 0)
    assert 0.7 < figures["ground, against boxes and margins"] < 1.3
