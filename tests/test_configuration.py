import pytest

from robustlens import RobustlensError
from robustlens.configuration import load_settings


def test_text_from_the_command_line_means_what_the_numbers_do():
    typed = {
        "threats": {"linf": {"eps": "4/255"}},
        "training": {"epochs": "7", "weight_decay": "1e-3"},
    }
    numbers = {
        "threats": {"linf": {"eps": 4 / 255}},
        "training": {"epochs": 7, "weight_decay": 0.001},
    }
    assert load_settings(typed) == load_settings(numbers)
    assert load_settings(typed).threats.linf.training == load_settings().threats.linf.training


def test_null_from_the_command_line_is_no_value():
    assert load_settings({"datasets": {"digits": "null"}}).datasets.digits is None


def test_a_section_with_every_key_commented_out_changes_nothing():
    assert load_settings({"threats": {"snow": None}, "plot": None}) == load_settings()


def test_small_keeps_the_papers_budgets_and_evaluation_attacks():
    small, paper = (load_settings({"scale": scale}).threats for scale in ("small", "paper"))
    for (_, ours), (_, theirs) in zip(small, paper, strict=True):
        assert (ours.eps, ours.evaluation) == (theirs.eps, theirs.evaluation)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"scale": "papr"}, "Did you mean 'paper'"),
        ({"datadir": "."}, "Did you mean 'data_dir'"),
        ({"data_dir": "no such folder"}, "data_dir.*existing folder"),
        ({"threats": {"snow": {"epss": 1}}}, "threats.snow.*Did you mean 'eps'"),
        ({"threats": {"snow": {"eps": "0,5"}}}, "threats.snow.eps = '0,5'.*0.5 or 8/255"),
        ({"threats": {"snow": 2}}, "this is a section"),
        ({"threats": {"linf": {"eps": 8}}}, "threats.linf.eps = 8.*8/255"),
        ({"threats": {"l2": {"eps": 5}}}, "cannot reach eps=5"),
        ({"plot": {"colormap": "virdis"}}, "Did you mean 'viridis'"),
        ({"networks": {"depth": 17}}, "Use a depth of"),
    ],
)
def test_a_bad_setting_is_named_with_its_remedy(overrides, message):
    with pytest.raises(RobustlensError, match=message):
        load_settings(overrides)
