"""Tests cost estimates against real networks and stages, and the resources that jobs request."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from support import build as build_result
from support import networks_of_the_scales, tiny_model
from torch.utils.flop_counter import FlopCounterMode

import robustlens as rl
from robustlens import RobustlensError
from robustlens.activations.taps import tap
from robustlens.experiments.catalogue import ENTRIES, Catalogue, tracked_networks
from robustlens.experiments.study import Study
from robustlens.models.networks.building import build
from robustlens.pipeline.inspection.unused import size_of
from robustlens.pipeline.planning import resources, sizes
from robustlens.pipeline.planning.costs import cost_of
from robustlens.pipeline.planning.limits import check_limits
from robustlens.pipeline.staleness.damage import check_inputs
from robustlens.settings.loading import load_settings
from robustlens.specs import Attack, Evaluation, Extraction, Model, OwnModel, with_upstream

pytestmark = pytest.mark.usefixtures("in_empty_folder")
PAPER = load_settings({"scale": "paper"})


@pytest.mark.parametrize(("arch", "side"), [("wrn-16-2", 32), ("resnet-18-w6", 48)])
def test_a_networks_size_is_that_of_a_real_pass_whether_it_is_shipped_or_not(arch, side):
    network, image, size = build(arch), torch.rand(1, 3, side, side), sizes.size_at(arch, side)
    with FlopCounterMode(display=False) as counter:
        values = tap(network, image, None, torch.numel).values()
    assert size.flops == counter.get_total_flops()
    assert size.weights == sum(map(torch.numel, network.parameters()))
    assert (size.taps, size.values, size.widest) == (len(values), sum(values), max(values))


def test_a_resnet_50_has_its_published_size():
    """torchvision gives it 4.09 billion multiply-adds."""
    assert sizes.size_at("resnet-50", 224).flops == pytest.approx(2 * 4.09e9, rel=0.002)


def test_the_shipped_sizes_are_torchs_counts_of_the_scales_networks():
    counted = {
        f"{arch} at {side}": vars(sizes.count(arch, side))
        for arch, side in networks_of_the_scales()
    }
    assert json.loads(sizes.SHIPPED.read_bytes()) == counted, "Run `make release-record`."


def test_disk_estimates_are_near_what_is_written():
    model = tiny_model()
    stored = (
        Evaluation(model, 100, Attack("fgsm", 0.01)),
        Extraction(model, 200, 100, passes=2),
        Extraction(model, 16, 16, activations="raw"),
    )
    for spec in (model, *stored):
        expected, written = cost_of(spec).disk, build_result(spec)
        assert size_of(model.folder if spec is model else written) == pytest.approx(expected, 0.25)
    assert not resources.gpus(model, PAPER)  # The model is finished, so its job needs no GPU.


def test_requests_grow_with_the_job_and_on_retry_within_the_clusters_limit():
    study = Study(PAPER)
    narrow, wide, robust = study.model(None, "wrn-28-1"), study.model(), study.model("linf")
    minutes = [resources.minutes(model, PAPER, 1) for model in (narrow, wide, robust)]
    assert minutes[0] < minutes[1] < minutes[2] == 60 * PAPER.cluster.longest_hours
    assert resources.minutes(narrow, PAPER, 2) == pytest.approx(2 * minutes[0], abs=1)
    store = study.activations(wide)
    first = resources.memory_mb(store, PAPER, 1)
    assert first < resources.memory_mb(store, PAPER, 2)
    assert first < resources.memory_mb(replace(store, batch_size=2048), PAPER, 1)


def test_a_job_with_a_gpu_gets_memory_for_cuda():
    auto, cpu = (load_settings({"device": device}) for device in ("auto", "cpu"))
    assert resources.memory_mb(tiny_model(), auto, 1) > resources.CUDA_BYTES / 1e6
    assert resources.memory_mb(tiny_model(), cpu, 1) < resources.CUDA_BYTES / 1e6


def test_a_resumed_training_needs_room_only_for_the_epochs_left(monkeypatch):
    model = Study(PAPER).model()
    settings = load_settings({"scale": "paper", "limits": {"disk_gb": 5}})
    with pytest.raises(RobustlensError, match="would write"):
        check_limits([model], settings, on_this_host=False)
    monkeypatch.setattr("robustlens.pipeline.inspection.status.finished_epochs", lambda folder: 95)
    check_limits([model], settings, on_this_host=False)


def test_the_whole_paper_fits_a_modest_node():
    limits = {"memory_gb": 64, "disk_gb": 4000}
    settings, seen = load_settings({"scale": "paper", "limits": limits}), set()
    catalogue = Catalogue(settings)
    jobs = [job for name in ENTRIES for job in with_upstream(catalogue.layout(name), seen)]
    check_limits(jobs, settings, on_this_host=False)
    assert max(resources.memory_mb(job, PAPER, 1) for job in jobs) < 64_000


@pytest.mark.parametrize(
    ("similarity", "limits", "message"),
    [
        ({"batch_size": 10_000}, {"memory_gb": 32}, r"h5 would need .* GB of memory.*batch_size"),
        ({"passes": 3000}, {"disk_gb": 1000}, r"room for 1,000\.0 GB.*activations/.*passes"),
    ],
)
def test_a_store_that_cannot_fit_is_refused(similarity, limits, message):
    settings = load_settings({"scale": "paper", "similarity": similarity, "limits": limits})
    jobs = list(with_upstream(Catalogue(settings).layout("fig31"), set()))
    with pytest.raises(RobustlensError, match=message):
        check_limits(jobs, settings, on_this_host=False)


def paper_jobs(settings=PAPER):
    catalogue, seen = Catalogue(settings), set()
    jobs = [job for name in ENTRIES for job in with_upstream(catalogue.layout(name), seen)]
    return catalogue, [catalogue.result_at(job.path) for job in jobs]


def test_only_a_gpu_that_is_far_too_small_for_the_paper_is_refused():
    def on(gigabytes):
        limits = {"memory_gb": 64, "disk_gb": 800, "gpu_memory_gb": gigabytes}
        return load_settings({"scale": "paper", "limits": limits})

    _, jobs = paper_jobs()
    # The two robust ResNet-50s are estimated at 16.4 GB, and so may or may not fit a T4.
    check_limits(jobs, on(15.6), on_this_host=False)
    with pytest.raises(RobustlensError, match=r"GB on its GPU, which has 8\.0 GB\. Lower"):
        check_limits(jobs, on(8), on_this_host=False)


def test_a_model_keeps_its_epochs_exactly_if_some_target_reads_them():
    catalogue, jobs = paper_jobs()
    # A claim reads only the final accuracy of its `networks`, so they need not keep their epochs.
    table = catalogue.layout("claims")
    claims = replace(table, claims=tuple(replace(claim, networks=()) for claim in table.claims))
    layouts = [claims, *(catalogue.layout(name) for name in ENTRIES if name != "claims")]
    read = {model.path for layout in layouts for model in tracked_networks(layout)}
    assert {job.path for job in jobs if isinstance(job, Model) and job.recipe.watched} == read
    alone = Catalogue(PAPER)
    robust = next(spec for spec in with_upstream(alone.layout("fig31"), set()) if spec.path in read)
    assert alone.result_at(robust.path).recipe.watched


def test_an_unwatched_training_has_the_same_weights_and_is_refused_to_a_reader_of_epochs():
    model, stored = tiny_model(), []
    for watched in (True, False):
        shutil.rmtree(model.folder, ignore_errors=True)
        build_result(replace(model, recipe=replace(model.recipe, watched=watched)))
        stored.append(rl.load_model(model.folder / "weights.safetensors").state_dict())
    torch.testing.assert_close(*stored, rtol=0, atol=0)
    assert [path.name for path in model.folder.glob("*/*")] == ["000.safetensors"]
    with pytest.raises(RobustlensError, match="kept only its final weights"):
        check_inputs([Evaluation(model, 8, epochs=(1,))])


@pytest.mark.parametrize(("name", "classes"), [("cifar10", 10), ("tiny-imagenet", 200)])
def test_fab_is_costed_at_the_passes_that_it_takes(name, classes):
    network, passes = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3, classes)), []
    network.register_forward_hook(lambda *_: passes.append(1))
    network[1].register_full_backward_hook(lambda *_: passes.append(1))
    image = torch.rand(1, 3, 1, 1)
    label = network(image).argmax(1)
    passes.clear()
    rl.attacks.make("fab").perturb(network, image, label, torch.Generator())
    work = cost_of(Evaluation(Study(PAPER).model(dataset=name), 1, Attack("fab"))).work
    assert sum(work.values()) == pytest.approx(len(passes), rel=0.01)


def test_a_factorys_network_is_costed_as_itself():
    """torchvision gives a ResNet-50 4.09 billion multiply-adds."""
    dataset = replace(tiny_model().dataset, size=224)
    model = OwnModel(dataset, "own", "net", "", "torchvision.models:resnet50")
    (operation,) = cost_of(Evaluation(model, 1)).work
    assert sizes.size_at(operation.subject, 224).flops == pytest.approx(2 * 4.09e9, rel=0.002)
    (broken,) = cost_of(Evaluation(replace(model, factory="nowhere:build"), 1)).work
    assert broken.subject == sizes.FALLBACK_ARCH
