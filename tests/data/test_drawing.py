import numpy as np
import pytest

from detlab.data import drawing
from detlab.data.drawing import draw_boxes, font_runs

BLANK, RED, BLUE = np.zeros((60, 200, 3), np.uint8), (255, 0, 0), (0, 0, 255)


def test_boxes_are_drawn_on_a_copy_with_the_first_on_top():
    drawn = draw_boxes(BLANK, [[10, 20, 50, 40], [10, 20, 90, 40]], [RED, BLUE])
    assert [tuple(drawn[30, x]) for x in (10, 30, 50, 90)] == [RED, (0, 0, 0), RED, BLUE]
    assert not BLANK.any()
    assert not draw_boxes(BLANK, np.empty((0, 4)), [], [], []).any()


def test_a_label_stays_inside_the_image_wherever_its_box_is():
    drawn = draw_boxes(BLANK, [[195, -1e12, 1e12, 30]], RED, ["car"], [0.5])
    assert tuple(drawn[0, 180]) == RED
    assert draw_boxes(BLANK[:4, :4], [[0, 0, 2, 2]], RED, ["a long name"]).shape == (4, 4, 3)


@pytest.mark.parametrize("names", [("пешеход", "автобус"), ("行人", "汽车"), ("حافلة", "سيارة")])
def test_names_in_other_scripts_can_be_told_apart(names):
    first, second = (draw_boxes(BLANK, [[5, 30, 50, 50]], RED, [name]) for name in names)
    assert (first != second).any()


def test_a_character_that_no_font_has_is_written_as_its_code_point(monkeypatch):
    assert [(text, bool(file)) for text, file in font_runs("пешеход")] == [("пешеход", True)]
    monkeypatch.setattr(drawing, "font_with", lambda text: None)
    assert font_runs("行人") == [("[U+884C]", None), ("[U+4EBA]", None)]
