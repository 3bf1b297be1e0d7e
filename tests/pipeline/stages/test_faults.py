"""Tests killed jobs, full disks and damaged files, through the command that every rule runs."""

import contextlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from processes import KILLED, FullDisk, KilledAtLayerCall, KilledWriting, run_stage
from support import DIGITS, build, tiny_model

from robustlens.identity.remembering import REMEMBERED
from robustlens.models.tensor_files import read_tensors
from robustlens.pipeline.stages import job
from robustlens.specs import Attack, Comparison, Distillation, Evaluation, Extraction, Objective
from robustlens.storage import RESUME_STATE, WEIGHTS, read_metadata

pytestmark = pytest.mark.xdist_group("faults")

ATTACK = Attack("linf", 8 / 255, 1)
MODEL = tiny_model(Objective("pgd", ATTACK), epochs=3)
EVALUATION = Evaluation(MODEL, 300, ATTACK)  # two batches
EXTRACTION = Extraction(MODEL, 48, 16)
DISTILLATION = Distillation(Evaluation(MODEL, 8, ATTACK), 0.3, 4)
COMPARISON = Comparison((EXTRACTION,), (EXTRACTION,))
MEASUREMENTS = EVALUATION, EXTRACTION, DISTILLATION, COMPARISON


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    with contextlib.chdir(folder):
        REMEMBERED.mkdir(parents=True)  # As in a workflow's folder, jobs then share code hashes.
        build(DIGITS)
        for spec in (MODEL, DISTILLATION.evaluation, *MEASUREMENTS):
            code, output = run_stage(spec)
            assert code == 0, output
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(undisturbed, in_empty_folder):
    shutil.copytree(undisturbed, ".", dirs_exist_ok=True)


def arrays(path):
    contents = {}
    with h5py.File(path) as file:
        file.visititems(
            lambda name, item: contents.update({name: item[()]} if "dtype" in dir(item) else {})
        )
    return contents


def files():
    return {path: path.read_bytes() for path in Path("results").rglob("*") if path.is_file()}


def assert_short_error(finished, *phrases):
    code, output = finished
    assert code == 1
    *progress, error = output.splitlines()
    assert all("% done" in line or "resuming" in line for line in progress), output
    for phrase in phrases:
        assert str(phrase) in error


def assert_trained_as(undisturbed):
    for name in (WEIGHTS, *(f"epochs/00{epoch}.safetensors" for epoch in range(4))):
        resumed, expected = (
            read_tensors(root / MODEL.folder / name)[0] for root in (Path(), undisturbed)
        )
        torch.testing.assert_close(resumed, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("fault", "epochs_left"),
    [
        (KilledWriting("epochs/000.safetensors"), 3),
        (KilledAtLayerCall(3), 3),
        (KilledWriting("branches/*"), 3),
        (KilledWriting(RESUME_STATE), 3),
        (KilledAtLayerCall(3, after_epochs=1), 2),
        (KilledWriting("epochs/002.safetensors"), 2),
        (KilledWriting("metrics.csv", 2), 2),
        (KilledWriting(RESUME_STATE, 2), 2),
        (KilledWriting(RESUME_STATE, 2, after=True), 1),
        (KilledWriting(WEIGHTS), 0),
        (KilledWriting(WEIGHTS, after=True), 0),
        (KilledWriting("receipt.json"), 0),
    ],
    ids=str,
)
def test_a_killed_training_resumes_to_the_same_bits(undisturbed, fault, epochs_left):
    shutil.rmtree(MODEL.folder)
    assert run_stage(MODEL, fault)[0] == KILLED
    assert not MODEL.path.exists()
    code, output = run_stage(MODEL)
    assert (code, output.count(": epoch ")) == (0, epochs_left)
    assert_trained_as(undisturbed)
    assert not [*MODEL.folder.rglob("*.partial"), *MODEL.folder.glob(RESUME_STATE)]


def test_changed_settings_start_afresh_and_leave_the_old_state():
    shutil.rmtree(MODEL.folder)
    run_stage(MODEL, KilledWriting(RESUME_STATE, 2, after=True))
    before, other = files(), replace(MODEL, recipe=replace(MODEL.recipe, learning_rate=0.05))
    assert run_stage(other)[1].count(": epoch ") == 3
    assert before.items() < files().items()


@pytest.mark.parametrize("spec", [EVALUATION, EXTRACTION, DISTILLATION], ids=lambda spec: spec.rule)
@pytest.mark.parametrize("moment", ["measuring", "writing"])
def test_a_killed_measurement_leaves_nothing_that_passes_as_finished(undisturbed, spec, moment):
    spec.path.unlink()
    fault = KilledWriting(spec.path.name) if moment == "writing" else KilledAtLayerCall(3)
    assert run_stage(spec, fault)[0] == KILLED
    assert not spec.path.exists()
    assert run_stage(spec)[0] == 0
    np.testing.assert_equal(arrays(spec.path), arrays(undisturbed / spec.path))
    assert not [*Path().rglob("*.partial"), *Path().rglob("*.unfinished")]


def test_a_full_disk_stops_training_and_keeps_its_finished_epochs(undisturbed):
    shutil.rmtree(MODEL.folder)
    run_stage(MODEL, KilledWriting(RESUME_STATE, after=True))
    state = (MODEL.folder / RESUME_STATE).read_bytes()
    failed = run_stage(MODEL, FullDisk(len(state) * 3 // 4))
    assert_short_error(failed, f"Cannot write {MODEL.folder / RESUME_STATE}", "Free some space")
    assert (MODEL.folder / RESUME_STATE).read_bytes() == state
    assert run_stage(MODEL)[1].count(": epoch ") == 2
    assert_trained_as(undisturbed)


@pytest.mark.parametrize("spec", [DIGITS, *MEASUREMENTS], ids=lambda spec: spec.rule)
@pytest.mark.parametrize("share", [0.1, 0.8])
def test_a_full_disk_harms_no_earlier_result(spec, share):
    before = files()
    failed = run_stage(spec, FullDisk(int(share * len(before[spec.path]))))
    assert_short_error(failed, "Cannot write results/", spec.path.stem, "Free some space")
    assert files() == before


@pytest.mark.parametrize(
    ("damaged", "reader", "remedy"),
    [
        (DIGITS.path, MODEL, "Delete it and rebuild it alone"),
        (DIGITS.path, EVALUATION, "Delete it and rebuild it alone"),
        (EXTRACTION.path, COMPARISON, "Delete it and rebuild it alone"),
        (DISTILLATION.evaluation.path, DISTILLATION, "Delete it and rebuild it alone"),
        (MODEL.folder / WEIGHTS, MODEL, "Restore it, or move its folder away"),
        (MODEL.folder / WEIGHTS, EXTRACTION, "Restore it, or move its folder away"),
    ],
)
def test_a_truncated_file_is_named_and_nothing_is_changed(damaged, reader, remedy):
    damaged.write_bytes(damaged.read_bytes()[:-1000])
    before = files()
    assert_short_error(run_stage(reader), f"Cannot read {damaged}", remedy)
    assert files() == before


def test_truncated_resume_state_is_named_and_never_silently_dropped():
    shutil.rmtree(MODEL.folder)
    run_stage(MODEL, KilledWriting(RESUME_STATE, after=True))
    state = MODEL.folder / RESUME_STATE
    state.write_bytes(state.read_bytes()[:-1])
    assert_short_error(run_stage(MODEL), f"Cannot read {state}", "delete it to start")


def test_a_loss_that_turns_nan_names_the_job_and_stores_no_model():
    diverging = replace(MODEL, recipe=replace(MODEL.recipe, learning_rate=1e30))
    assert_short_error(run_stage(diverging), diverging.folder, "became nan", "Lower training.")
    assert not [*diverging.folder.glob(WEIGHTS), *diverging.folder.glob("receipt.json")]


def test_a_job_that_needs_a_gpu_stops_without_one_unless_its_model_is_finished():
    assert run_stage(MODEL, None, "--device=cuda")[0] == 0
    for spec in (replace(MODEL, seed=1), EVALUATION):
        assert_short_error(run_stage(spec, None, "--device=cuda"), "no GPU", "device=cpu")


@pytest.mark.parametrize("spec", [MODEL, *MEASUREMENTS], ids=lambda spec: spec.rule)
def test_a_result_records_its_spec_versions_hardware_and_duration(spec):
    if spec is MODEL:
        record = read_metadata(MODEL.folder / WEIGHTS)
    else:
        with h5py.File(spec.path) as file:
            record = dict(file.attrs)
    assert record["spec"] == spec.to_json()
    assert json.loads(record["versions"])["torch"].split("+")[0] == torch.__version__.split("+")[0]
    assert record["hardware"]
    assert float(record["seconds"]) > 0


def no_kernel_image():
    error = torch.AcceleratorError("in any words")
    error.error_code = 209  # cudaErrorNoKernelImageForDevice
    raise error


def no_compiler():
    def backend(*_):
        raise RuntimeError("in any words")

    torch.compile(torch.nn.ReLU(), backend=backend)(torch.ones(1))


@pytest.mark.parametrize(
    ("fault", "remedy"),
    [
        (no_kernel_image, "CUDA 12"),
        (no_compiler, "TORCHDYNAMO_DISABLE"),
        (lambda: torch.empty(2**50), "ran out of memory"),
        (lambda: torch.ones(2) + torch.ones(3), "this is a bug"),
    ],
)
def test_a_hosts_faults_get_a_remedy(fault, remedy, caplog):
    with pytest.raises(RuntimeError) as raised:
        fault()
    job.report(tiny_model(), raised.value)
    assert remedy in caplog.text
    assert ("bug" in caplog.text) == ("bug" in remedy)


def test_a_training_whose_code_was_edited_while_it_waited_is_not_stored_under_the_old_name():
    planned = replace(MODEL, code="0123456789")
    assert_short_error(run_stage(planned), "was edited during this run")
    assert not (planned.folder / WEIGHTS).exists()
