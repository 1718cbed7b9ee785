import pytest

from oshot_sga.data import match_classes, read_class_names
from oshot_sga.utils.errors import UserError
from tests.trees import write_text


def test_names_match_whatever_their_case_padding_or_order():
    names = [" Dog", "CAR ", "owl", "cafe\u0301  sign"]
    assert match_classes(names, ["car", "dog", "Café sign"]) == [1, 0, None, 2]


def test_synonyms_match_both_ways_but_an_exact_name_wins():
    synonyms = [("Motorbike", "motorcycle")]
    assert match_classes(["motorcycle"], ["car", "motorbike"], synonyms) == [1]
    assert match_classes(["motorbike"], ["motorcycle"], synonyms) == [0]
    assert match_classes(["motorcycle"], ["motorbike", "motorcycle"], synonyms) == [1]


def test_synonyms_without_their_group_are_refused():
    with pytest.raises(UserError, match="groups"):
        match_classes(["a"], ["b"], ("motorbike", "motorcycle"))


def test_class_names_as_windows_saves_them(tmp_path):
    file = write_text(tmp_path / "names.txt", "car\r\n traffic light \r\n\r\n", "utf-8-sig")
    assert read_class_names(file) == ["car", "traffic light"]


@pytest.mark.parametrize(
    ("text", "encoding"), [("café", "cp1252"), ("car", "utf-16"), ("\n", "ascii")]
)
def test_unusable_class_names_name_their_file(tmp_path, text, encoding):
    with pytest.raises(UserError, match=r"names\.txt"):
        read_class_names(write_text(tmp_path / "names.txt", text, encoding))
