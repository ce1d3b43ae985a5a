import pickle
from dataclasses import FrozenInstanceError, field, replace

import pytest

from tabular.records import frozen


@frozen()
class Point:
    x: int
    y: int = 0
    notes: list = field(default_factory=list, compare=False, repr=False)


@frozen(eq=False)
class Labelled(Point):
    label: str = ""

    def __post_init__(self):
        vars(self)["size"] = len(self.label)


def test_it_behaves_as_a_frozen_dataclass():
    point = Point(1, notes=["a"])
    assert repr(point) == "Point(x=1, y=0)" and Point(1).notes is not Point(1).notes
    assert {point, Point(y=0, x=1), pickle.loads(pickle.dumps(point))} == {point}
    assert replace(point, y=2) == Point(1, 2) != point != Labelled(1)
    assert replace(Labelled(1, 2, [], "a"), label="abc").size == 3
    with pytest.raises(FrozenInstanceError):
        point.x = 2


@pytest.mark.parametrize(
    "make", [Point, lambda: Point(1, 2, [], 4), lambda: Point(1, z=2), lambda: Point(1, x=2)]
)
def test_wrong_arguments_are_refused(make):
    with pytest.raises(TypeError, match="Point"):
        make()
