"""Tests how settings are loaded: other spellings, empty values and errors."""

import pytest

from robustlens import RobustlensError
from robustlens.experiments.catalogue import Catalogue
from robustlens.pipeline.launch import Overrides
from robustlens.settings.loading import load_settings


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


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ({"threats": {"Linf": {"EPS": "4 / 255"}}}, {"threats": {"linf": {"eps": 4 / 255}}}),
        ({"threats": {"l-inf": {"eps": "1e-2"}}}, {"threats": {"linf": {"eps": 0.01}}}),
        ({"threats": {"L2": {"eps": "1.0"}}}, {"threats": {"l2": {"eps": 1}}}),
        ({"Scale": "Small"}, {"scale": "small"}),
        ({"robustbench": {"stand-ins": "false"}}, {"robustbench": {"stand_ins": False}}),
        (
            {"scale": "small", "bottleneck": {"datasets": ["CIFAR-10", "Tiny_ImageNet"]}},
            {"scale": "small", "bottleneck": {"datasets": ["cifar10", "tiny-imagenet"]}},
        ),
        ({"networks": {"resnets": ["ResNet18"]}}, {"networks": {"resnets": ["resnet-18"]}}),
        ({"training": {"schedule": "OneCycle"}}, {"training": {"schedule": "one-cycle"}}),
    ],
)
def test_another_spelling_gives_the_same_digests(typed, clean):
    def digests(overrides):
        catalogue = Catalogue(load_settings(overrides))
        return [
            catalogue.layout(name).digest for name in ("fig12", "fig15", "table2", "ib_features")
        ]

    assert digests(typed) == digests(clean)


@pytest.mark.parametrize(
    ("content", "cause"), [("# é".encode("cp1252"), "Save it as UTF-8"), (b"no key", "keys")]
)
def test_an_unreadable_config_is_named(tmp_path, content, cause):
    (tmp_path / "mine.yaml").write_bytes(content)
    with pytest.raises(RobustlensError, match=rf"mine\.yaml.*{cause}"):
        assert Overrides([tmp_path / "mine.yaml"]).layers


def test_a_gpu_model_that_slurm_jobs_would_fail_on_is_refused_at_once():
    with pytest.raises(RobustlensError, match="gpu_partition"):
        load_settings({"cluster": {"gpu_model": "a100-80gb"}})


def test_null_from_the_command_line_is_no_value():
    assert load_settings({"datasets": {"digits": "null"}}).datasets.digits is None


def test_a_section_with_every_key_commented_out_changes_nothing():
    assert load_settings({"threats": {"snow": None}, "plot": None}) == load_settings()


def test_small_keeps_the_papers_budgets_and_evaluation_attacks():
    small, paper = (load_settings({"scale": scale}).threats for scale in ("small", "paper"))
    for (_, small_threat), (_, paper_threat) in zip(small, paper, strict=True):
        assert (small_threat.eps, small_threat.evaluation) == (
            paper_threat.eps,
            paper_threat.evaluation,
        )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"scale": "papr"}, "Did you mean 'paper'"),
        ({"data_dri": "."}, "Did you mean 'data_dir'"),
        ({"data_dir": "no such folder"}, "data_dir.*existing folder"),
        ({"threats": {"snow": {"epss": 1}}}, "threats.snow.*Did you mean 'eps'"),
        ({"threats": {"snow": {"eps": "0,5"}}}, "threats.snow.eps = '0,5'.*0.5 or 8/255"),
        ({"threats": {"snow": 2}}, "this is a section"),
        ({"threats": {"linf": {"eps": 8}}}, "threats.linf.eps = 8.*8/255"),
        ({"threats": {"l2": {"eps": "-1/2"}}}, "threats.l2.eps.*cannot be negative"),
        ({"threats": {"lnf": {"eps": 0.01}}}, "Did you mean 'linf'"),
        ({"bottleneck": {"datasets": ["cifar1"]}}, "Did you mean 'cifar10'"),
        ({"threats": {"l2": {"eps": 5}}}, "cannot reach eps=5"),
        ({"plot": {"colormap": "virdis"}}, "Did you mean 'viridis'"),
        ({"networks": {"depth": 17}}, "Use a depth of"),
    ],
)
def test_a_bad_setting_is_named_with_its_remedy(overrides, message):
    with pytest.raises(RobustlensError, match=message):
        load_settings(overrides)
