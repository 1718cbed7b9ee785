import pytest

from oshot_sga.evaluation import plots


@pytest.mark.filterwarnings("error")
def test_a_long_label_in_any_script_is_drawn_whole():
    figure = plots.curves({"λ 猫 \U000e0100 " + "SOLVER.BASE_LR=0.01, " * 12: {0: 1}}, "x", "y")
    assert plots.to_png(figure).startswith(b"\x89PNG")
    figure.draw_without_rendering()
    assert figure.bbox.count_contains(figure.legends[0].get_window_extent().corners()) == 4
