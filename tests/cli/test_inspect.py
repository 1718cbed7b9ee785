import json

from PIL import Image

from oshot_sga_cli import main
from tests.trees import SCENES, write_folder, write_text, write_voc


def test_json_counts_pictures_and_boxes(tmp_path, capsys):
    spec = write_voc(tmp_path, SCENES | {"void": []}, difficult=["car"])
    assert main(["inspect", spec, "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["images"], summary["images_without_boxes"]) == (3, 1)
    assert summary["boxes"] == {"car": 1, "dog": 2}
    assert (summary["difficult"], summary["crowd"]) == ({"car": 1, "dog": 0}, {"car": 0, "dog": 0})
    assert summary["box_sizes"]["dog"] == {"min": 50, "median": 53, "max": 55}
    assert summary["problems"] == []


def test_every_problem_is_listed_with_its_file(tmp_path, capsys):
    scenes = {name: [("007", (5, 5, 50, 50))] for name in ("fine", "cut", "gone", "bad")}
    spec = write_voc(tmp_path, scenes | {"wide": [("007", (5, 5, 500, 50))]})
    cut = tmp_path / "JPEGImages/cut.jpg"
    cut.write_bytes(cut.read_bytes()[:-100])
    (tmp_path / "JPEGImages/gone.jpg").unlink()
    write_text(tmp_path / "Annotations/bad.xml", "<annotation>")

    assert main(["inspect", spec, "--sheet", str(tmp_path / "sheet.jpg")]) == 2
    out, err = capsys.readouterr()
    for kind, name in [
        ("error", "cut.jpg"),
        ("error", "gone.jpg"),
        ("error", "bad.xml"),
        ("note", "wide.xml"),
    ]:
        assert any(line.startswith(kind) and f"{name}:" in line for line in out.splitlines())
    assert "2 readable pictures" in out and "\n007 " in out
    assert err.count("\n") == 1 and "1 of 3" in err
    assert (tmp_path / "sheet.jpg").exists()


def test_a_folder_has_no_labels_but_gets_a_sheet(tmp_path, capsys):
    sheet = tmp_path / "new/sheet.png"
    assert main(["inspect", write_folder(tmp_path / "in"), "--sheet", str(sheet)]) == 0
    assert "2 readable pictures, no labels" in capsys.readouterr().out
    with Image.open(sheet) as image:
        assert image.format == "PNG" and image.width > image.height


def test_nothing_readable_still_gives_a_summary(tmp_path, capsys):
    write_text(tmp_path / "a.jpg", "")
    assert main(["inspect", str(tmp_path), "--json", "--sheet", str(tmp_path / "s.png")]) == 2
    assert json.loads(capsys.readouterr().out)["images"] == 0


def test_a_mistake_is_one_message(tmp_path, capsys):
    for arguments in ([str(tmp_path / "gone")], [write_folder(tmp_path), "--sheet", "sheet.doc"]):
        assert main(["inspect", *arguments]) == 2
        out, err = capsys.readouterr()
        assert (out, err.count("\n")) == ("", 1)


def test_a_sheet_replaces_a_sheet_but_no_other_file(tmp_path, capsys):
    folder, picture = write_folder(tmp_path), tmp_path / "000001.jpg"
    for _ in range(2):
        assert main(["inspect", folder, "--sheet", str(tmp_path / "sheet.jpg")]) == 0
        assert "2 readable pictures" in capsys.readouterr().out
    before = picture.read_bytes()
    assert main(["inspect", folder, "--sheet", str(picture)]) == 2
    assert "did not draw it" in capsys.readouterr().err
    assert picture.read_bytes() == before
