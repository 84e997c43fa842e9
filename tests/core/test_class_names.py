import pytest

from uav_yolo.core.class_names import find_matching_class, find_near_spellings

CANDIDATES = ["people", "car", "bus", "awning-tricycle", "Lorries", "wolf", "cart"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Cars", "car"),
        ("CAR", "car"),
        ("carts", "cart"),
        ("Person", "people"),
        ("persons", "people"),
        ("buses", "bus"),
        ("Awning Tricycles", "awning-tricycle"),
        ("lorry", "Lorries"),
        ("wolves", "wolf"),
        ("caravan", None),
        ("", None),
    ],
)
def test_names_match_whatever_the_case_or_number(name, expected):
    assert find_matching_class(name, CANDIDATES) == (expected and CANDIDATES.index(expected))


@pytest.mark.parametrize(
    "pair",
    [
        *("bus bush", "car cart", "cow crow", "tricycle bicycle", "goose moose", "rain train", "truck trunk"),
        *("house horse", "small_plane small_plant", "class1 class2", "classA classB", "grade-ii grade-iii"),
        "大型客运车辆 大型货运车辆",
    ],
)
def test_different_words_are_not_near_spellings(pair):
    assert not find_near_spellings(pair.split(), pair.split())


@pytest.mark.parametrize("pair", ["truck truk", "bus buss", "person persom", "vehicle véhicle", "big_truck big_trck"])
def test_typing_errors_are_near_spellings(pair):
    first, second = pair.split()
    assert find_near_spellings([first, second], [first, second]) == {first: second, second: first}


def test_the_closest_spelling_has_priority():
    assert find_matching_class("person", ["people", "Person"]) == 1
    assert find_matching_class("car", ["Car", "car"]) == 1


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *[(name, "car") for name in ("Car", "cars", "carr", "cra", "c\u0430r")],
        *[(name, "pedestrian") for name in ("pedestrain", "pedestrien", "pedstrian")],
        ("Small Vehicle", "small-vehicle"),
        *[(name, None) for name in ("car", "cat", "goat", "tricycle", "large-vehicle", "class2", "type_b", "卡车")],
    ],
)
def test_near_spellings(name, expected):
    candidates = ["car", "boat", "bicycle", "pedestrian", "small-vehicle", "class1", "type_a", "货车"]
    assert find_near_spellings([name], candidates).get(name) == expected
