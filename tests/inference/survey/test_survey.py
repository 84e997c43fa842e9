import json
import re
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pyproj import Geod

from uav_yolo.core.detections import Detections
from uav_yolo.inference.result import Result
from uav_yolo.inference.survey.builder import SurveyBuilder
from uav_yolo.inference.survey.page import write_survey_page

CLASSES = ("car", "van", "person")
GEOD = Geod(ellps="WGS84")
NO_POSE = ("RelativeAltitude", "GimbalYawDegree", "GimbalPitchDegree")
# Model-labelled: the three cars of the sample's first row.
SAMPLE_BOXES = {"DJI_0031.JPG": [[2470, 400, 2735, 600], [2410, 565, 2670, 750], [2570, 770, 2840, 945]]}


def build_survey(photos, mosaics=(), classes=CLASSES):
    builder = SurveyBuilder(classes)
    for result in photos:
        builder.add_photo(result)
    for result in mosaics:
        builder.add_mosaic(result)
    return builder.build()


def create_result(path, size, boxes, scores=None):
    boxes = np.array(boxes, float).reshape(-1, 4)
    scores = np.full(len(boxes), 0.8) if scores is None else np.array(scores)
    return Result(Detections(boxes, scores, np.zeros(len(boxes), int)), CLASSES, *size, str(path))


def add_false_detection(result):
    false_detection = create_result("", (0, 0), [300, 220, 322, 242], [0.95]).detections
    return replace(result, detections=Detections.concatenate([false_detection, result.detections]))


def list_properties(survey):
    return [feature["properties"] for feature in survey.iter_features()]


@pytest.fixture(scope="module")
def simulate(simulator, tmp_path_factory):
    def run(**options):
        flight = simulator.Flight(**{"photos_per_strip": 4, "image_size": (640, 480)} | options)
        return simulator.Simulation(flight, tmp_path_factory.mktemp("flight"))

    return run


@pytest.fixture(scope="module")
def simulation(simulate):
    return simulate(flipped_strips=(1,))


@pytest.fixture(scope="module")
def survey(simulation):
    return build_survey(simulation.results)


def test_flipped_strip_is_corrected_and_named(simulation, survey):
    score = simulation.score_features(survey.iter_features())
    assert score["exactly_once"] == 1 and score["objects"] > 50 and score["error"] < score["estimated_error"] < 4
    assert re.findall(r"DJI_(\d+)", survey.notes[0]) == ["0004", "0005", "0006", "0007"]


@pytest.mark.parametrize(
    "options",
    [
        {"flipped_strips": (0, 1, 2), "origin": (180, -17)},
        {"pitch": -55},
        {"relief": 5, "distortion": 0.05},
        {"omitted_tags": NO_POSE},
        {"contrast": 0},
    ],
    ids=["all yaws flipped", "oblique", "hills and distortion", "GPS only", "no texture"],
)
def test_each_object_is_on_the_map_once(options, simulate):
    simulation = simulate(**options)
    score = simulation.score_features(build_survey(simulation.results).iter_features())
    assert score["exactly_once"] >= 0.98 and score["error"] < 2 * score["estimated_error"] < 12


def test_class_is_decided_by_vote(simulation, survey):
    properties = [item for item in list_properties(survey) if item["sightings"] >= 5]
    assert len(properties) > 10
    assert simulation.score_features({"properties": item} for item in properties)["correct_class"] == 1


def test_features_are_anticlockwise_polygons_whatever_the_order_of_photos(simulation, survey):
    features = json.loads(json.dumps(list(survey.iter_features()), allow_nan=False))
    assert features == list(build_survey(simulation.results[::-1]).iter_features())
    assert survey.count_objects().total() == len(features)
    for feature in features:
        (ring,) = feature["geometry"]["coordinates"]
        assert ring[0] == ring[-1] and GEOD.polygon_area_perimeter(*np.transpose(ring))[0] > 0


def test_each_detection_has_corrected_coordinates(simulation, survey):
    result = simulation.results[5]
    objects = [simulation.objects_by_detection[result.source, score] for score in result.scores.tolist()]
    points = np.transpose(simulation.projection(*survey.get_coordinates(result.source).T))
    assert np.linalg.norm(points - simulation.centres[objects], axis=1).max() < 6


def test_detection_that_clear_views_miss_is_dropped(simulation, survey):
    results = list(simulation.results)
    results[5] = add_false_detection(results[5])
    checked_survey = build_survey(results)
    assert checked_survey.count_objects() == survey.count_objects()
    assert [item.score for item in checked_survey.sites[0].unconfirmed_objects] == [0.95]
    assert 0.95 in [item["score"] for item in list_properties(build_survey(results[5:6]))]


def test_objects_of_photos_without_overlap_stay_distinct(simulate):
    simulation = simulate(front_overlap=-0.1, side_overlap=-0.1, strip_count=2, photos_per_strip=3)
    score = simulation.score_features(build_survey(simulation.results).iter_features())
    assert score["exactly_once"] >= 0.98 and score["objects"] > 100


def test_height_above_a_high_take_off_point_is_corrected_and_named(simulate):
    simulation = simulate(height_offset=-54, strip_count=2)
    survey = build_survey(simulation.results)
    score = simulation.score_features(survey.iter_features())
    assert score["exactly_once"] == 1 and score["error"] < 2 * score["estimated_error"] < 12
    assert "Corrected a recorded height" in survey.notes[0]


def copy_photo(result, path):
    path.write_bytes(Path(result.source).read_bytes())
    return replace(result, source=str(path))


def test_copies_of_a_photo_do_not_confirm_its_false_detection(simulation, tmp_path):
    results = simulation.results[3:7]
    results[2] = add_false_detection(results[2])
    copies = [copy_photo(results[2], tmp_path / f"{index}.jpg") for index in range(2)]
    assert [item.score for item in build_survey(results + copies).sites[0].unconfirmed_objects] == [0.95]


def test_misses_from_one_viewpoint_count_once(simulation, tmp_path):
    results = [
        replace(simulation.results[4], detections=create_result("", (0, 0), []).detections),
        simulation.results[5],
    ]
    hover = [copy_photo(results[0], tmp_path / f"{index}.jpg") for index in range(3)]
    properties = list_properties(build_survey(results + hover))
    assert len(properties) == len(results[1].boxes) and max(item["misses"] for item in properties) == 4


@pytest.mark.parametrize(
    ("pose_fields", "is_confirmed"),
    [({"capture_time": 30}, False), ({"capture_time": 7200}, True), ({"focal_length": 25 / 36}, True)],
    ids=["same flight", "later flight", "second lens"],
)
def test_only_the_same_flight_and_lens_can_miss_an_object(pose_fields, is_confirmed, simulation):
    builder = SurveyBuilder(CLASSES)
    for index in range(4, 8):
        result = simulation.results[index]
        builder.add_photo(add_false_detection(result) if index == 5 else result)
        photo = builder.sources[result.source]
        pose = replace(photo.pose, **{"capture_time": 0} if index == 5 else pose_fields)
        builder.sources[result.source] = replace(photo, pose=pose)
    assert (0.95 in [item["score"] for item in list_properties(builder.build())]) == is_confirmed


def test_oriented_boxes_give_the_size_of_cars(simulate):
    survey = build_survey(simulate(oriented=True, strip_count=2).results)
    sizes = [(item["length_m"], item["width_m"]) for item in list_properties(survey) if item["label"] == "car"]
    # The boxes include the visible sides of a car of 4.4 x 1.8 metres.
    assert np.median(sizes, axis=0) == pytest.approx((4.6, 2.1), abs=0.4)


def test_distant_flights_are_separate_sites(simulation, simulate):
    other = simulate(origin=(-70, -33), strip_count=1)
    survey = build_survey([*simulation.results[:2], *other.results])
    features = [feature for feature in survey.iter_features() if feature["properties"]["latitude"] < 0]
    score = other.score_features(features)
    assert len(survey.sites) == 2 and score["exactly_once"] == 1 and score["error"] < 2 * score["estimated_error"]


@pytest.mark.parametrize(
    ("xmp", "coordinates", "focal_length", "reason"),
    [
        ("", (0, 0), 24, "no GPS position"),
        ("", (8, 47), 0, "neither a 35 mm focal length"),
        ('<x d:GimbalPitchDegree="-90" d:GimbalYawDegree="5"/>', (8, 47), 24, "has no height, and too few photos"),
        ('<x d:GimbalPitchDegree="40" d:GimbalYawDegree="5"/>', (8, 47), 24, "does not face the ground"),
    ],
)
def test_photo_without_a_pose_is_named(xmp, coordinates, focal_length, reason, simulator, tmp_path):
    path = tmp_path / "a.jpg"
    Image.new("RGB", (40, 30)).save(path, exif=simulator.create_exif(*coordinates, focal_length), xmp=xmp.encode())
    survey = build_survey([create_result(path, (40, 30), [10, 10, 20, 20])])
    assert reason in survey.unlocated[str(path)]
    assert survey.get_coordinates(str(path)) is None and list_properties(survey) == []
    write_survey_page(tmp_path / "a.html", survey)
    assert reason in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_detection_at_the_horizon_has_no_position(simulator, tmp_path):
    path, xmp = tmp_path / "a.jpg", b'<x d:RelativeAltitude="50" d:GimbalPitchDegree="-5" d:GimbalYawDegree="0"/>'
    Image.new("RGB", (400, 300)).save(path, exif=simulator.create_exif(8, 47, 24), xmp=xmp)
    survey = build_survey([create_result(path, (400, 300), [[190, 20, 210, 30], [190, 270, 210, 280]])])
    assert np.isnan(survey.get_coordinates(str(path))[:, 0]).tolist() == [True, False]
    assert len(list_properties(survey)) == 1 and "below the horizon: 1" in survey.notes[0]


def create_mosaic(path, west, boxes):
    """A result for 40 x 40 metres at 0.2 metres per pixel, whose west edge is `west` metres from 15 degrees east."""
    rasterio = pytest.importorskip("rasterio")
    transform = rasterio.Affine(0.2, 0, 500_000 + west, 0, -0.2, 5_000_000)
    with rasterio.open(path, "w", "GTiff", 200, 200, 3, "EPSG:32633", transform, "uint8") as file:
        file.write(np.full((3, 200, 200), 90, np.uint8))
    return create_result(path, (200, 200), boxes)


def test_mosaics_share_only_the_objects_in_their_overlap(tmp_path):
    mosaics = [
        create_mosaic(tmp_path / "a.tif", 0, [[150, 50, 160, 72], [188, 120, 198, 142]]),
        create_mosaic(tmp_path / "b.tif", -5, [178, 52, 188, 74]),
        create_mosaic(tmp_path / "c.tif", 40, [2, 120, 12, 142]),
    ]
    survey = build_survey([], mosaics)
    properties = list_properties(survey)
    assert [item["sightings"] for item in properties] == [2, 1, 1]
    assert (properties[1]["length_m"], properties[1]["width_m"]) == pytest.approx((4.4, 2), abs=0.01)
    write_survey_page(tmp_path / "a.html", survey)
    assert (tmp_path / "a.html").read_text(encoding="utf-8").count("data:image/jpeg") == 4


def test_row_of_cars_is_matched_although_the_offset_exceeds_their_spacing(tmp_path):
    boxes = [[20 + 13 * index, 50, 29 + 13 * index, 72] for index in range(10)]
    mosaics = [create_mosaic(tmp_path / "a.tif", 0, boxes), create_mosaic(tmp_path / "b.tif", 3, boxes)]
    assert [item["sightings"] for item in list_properties(build_survey([], mosaics))] == [2] * 10


def test_page_is_self_contained_and_escapes_text(simulation, tmp_path):
    markup = '"><img src=x onerror=alert(1)>'
    path = tmp_path / "a&b'.jpg"
    path.write_bytes(Path(simulation.results[0].source).read_bytes())
    results = [replace(simulation.results[0], source=str(path)), *simulation.results[1:3]]
    survey = build_survey(results, classes=(markup, "</script>", "{{ 7 * 7 }}"))
    write_survey_page(tmp_path / "a.html", survey)

    elements, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: elements.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / "a.html").read_text(encoding="utf-8"))
    tags = [tag for tag, _ in elements]
    object_count = survey.count_objects().total() + len(survey.sites[0].unconfirmed_objects)
    assert tags.count("script") == 1 and tags.count("img") == object_count > 10
    assert sum(attributes.get("class") == "footprint" for _, attributes in elements) == 3
    urls = [attributes[name] for _, attributes in elements for name in ("src", "href") if name in attributes]
    assert all(url.startswith("data:") for url in urls)
    assert all(text in "".join(texts) for text in (markup, "</script>", "{{ 7 * 7 }}", path.name))

    path.unlink()
    write_survey_page(tmp_path / "a.html", survey)
    assert "The source is no longer readable" in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_real_photos_with_a_flipped_yaw_are_aligned(shared):
    paths = sorted((shared / "data" / "survey-sample").glob("*.JPG"))
    survey = build_survey(create_result(path, (4000, 2250), SAMPLE_BOXES.get(path.name, [])) for path in paths)
    assert re.findall(r"DJI_\d+", survey.notes[0]) == ["DJI_0028", "DJI_0029"]
    coordinates = survey.get_coordinates(str(paths[2]))
    assert GEOD.inv(-91.99377, 46.84236, *coordinates.mean(axis=0))[2] < 4
