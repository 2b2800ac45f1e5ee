import pytest

from detlab.data.classes import match_classes
from detlab.errors import InputError


def test_classes_match_by_name_whatever_their_order_case_or_separators():
    match = match_classes(["Traffic_Light", "CAR", "bus", "cafe\u0301"], ["van", "car", "traffic light", "café"])
    assert (match.indices, match.only_source, match.only_target) == ([2, 1, None, 3], ["bus"], ["van"])


def test_an_exact_spelling_wins_and_an_ambiguous_one_is_refused():
    assert match_classes(["car", "Car"], ["Car", "car"]).indices == [1, 0]
    assert match_classes(["car", "Car"], ["Car"]).indices == [None, 0]
    with pytest.raises(InputError, match=r"'CAR'.*'Car', 'car'"):
        match_classes(["CAR"], ["Car", "car"])
