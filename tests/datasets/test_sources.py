"""Tests how the public datasets are downloaded, recognised and parsed."""

import hashlib
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.io import savemat
from support import build, cifar_files, jpeg, write_archive, write_folder

from robustlens import RobustlensError
from robustlens.datasets import DATASETS, archive_named
from robustlens.datasets.images import read_images
from robustlens.datasets.public import digits, imagenette
from robustlens.datasets.public.sources import read_members
from robustlens.experiments.study import Study
from robustlens.settings.loading import load_settings
from robustlens.specs import OFFICIAL

pytestmark = pytest.mark.usefixtures("in_empty_folder")
ARCHIVE = "cifar-10-binary.tar.gz"


def dataset(data_dir, name="cifar10", scale="small"):
    return Study(load_settings({"scale": scale, "data_dir": data_dir})).dataset(name)


def test_cifar_records_become_channels_last_pixels(tmp_path):
    files = cifar_files()
    test = read_images(build(dataset(write_folder(tmp_path, files)), tmp_path), "test")
    record = files["cifar-10-batches-bin/test_batch.bin"][3 * 3073 :]
    assert test.pixels.dtype == np.uint8
    assert (test.labels[3], test.pixels[3, 5, 7, 2]) == (record[0], record[1 + 2048 + 5 * 32 + 7])


def test_a_dataset_is_known_by_its_contents_however_it_is_packed(tmp_path):
    litter = {"cifar-10-batches-bin/.DS_Store": b"x", "cifar-10-batches-bin/._test_batch.bin": b"x"}
    folder = write_folder(tmp_path / "a", cifar_files() | litter)
    write_archive(tmp_path / ARCHIVE, cifar_files())
    assert dataset(folder) == dataset(tmp_path) == dataset(folder / "cifar-10-batches-bin")
    assert (
        dataset(write_folder(tmp_path / "b", cifar_files(seed=1))).digest != dataset(folder).digest
    )


def test_a_sample_is_refused_at_paper_scale(tmp_path):
    with pytest.raises(RobustlensError, match="cannot be verified as the official"):
        dataset(write_folder(tmp_path, cifar_files()), scale="paper")


def test_damaged_copies_are_named(tmp_path):
    files = cifar_files() | {"cifar-10-batches-bin/data_batch_2.bin": bytes(100)}
    folder = write_folder(tmp_path / "a", files)
    with pytest.raises(RobustlensError, match=r"data_batch_2\.bin is missing, cut short"):
        build(dataset(folder), folder)
    archive = write_archive(tmp_path / ARCHIVE, cifar_files())
    for content in (archive.read_bytes()[:100_000], b"<html>"):
        archive.write_bytes(content)
        with pytest.raises(RobustlensError, match=f"Cannot read .*{ARCHIVE}"):
            dataset(tmp_path)


def test_no_member_of_an_archive_is_written_anywhere(tmp_path):
    hostile = {"../escaped/data_batch_1.bin": b"", f"{tmp_path}/absolute/test_batch.bin": b""}
    (tmp_path / "data").mkdir()
    write_archive(tmp_path / "data" / ARCHIVE, hostile | cifar_files())
    build(dataset(tmp_path / "data"), tmp_path / "data")
    assert not list(tmp_path.parent.rglob("escaped"))
    assert not list(tmp_path.rglob("*.bin"))


@pytest.fixture
def served(server, monkeypatch):
    archive = write_archive(server.folder / ARCHIVE, cifar_files())
    checksum = f"sha256:{hashlib.sha256(archive.read_bytes()).hexdigest()}"
    url = f"{server.url}/{ARCHIVE}"
    local = replace(archive_named("cifar10"), url=url, checksum=checksum, mirrors=())
    monkeypatch.setitem(DATASETS["cifar10"].archives, "cifar10", local)
    return archive


def test_a_download_is_made_once(served):
    spec = dataset(None)
    assert len(read_images(build(spec), "train").labels) == 100
    served.unlink()
    assert len(read_images(build(spec), "test").labels) == 20


def test_data_dir_comes_before_any_download(served, tmp_path):
    served.rename(tmp_path / ARCHIVE)
    assert dataset(tmp_path) == dataset(None)
    assert build(dataset(tmp_path), tmp_path).exists()


def test_a_bad_download_is_not_kept_and_the_remedy_is_named(served, tmp_path):
    served.write_bytes(served.read_bytes()[:-1])
    with pytest.raises(RobustlensError, match=f"wrong checksum.*DIR/{ARCHIVE}.*data_dir=DIR"):
        build(dataset(None))
    assert not [path for path in (tmp_path / "results").rglob("*") if path.is_file()]


def test_imagenette_takes_greyscale_and_either_case_and_names_an_unreadable_image(tmp_path):
    files = {
        "imagenette2-160/train/n2/a.JPEG": jpeg((200, 0, 0)),
        "imagenette2-160/train/n1/b.jpg": jpeg((90, 90, 90), (30, 80), "L"),
        "imagenette2-160/val/n1/c.JPEG": jpeg((0, 0, 200)),
        "imagenette2-160/val/n2/d.JPEG": jpeg((0, 200, 0), mode="CMYK"),
        "imagenette2-160/noisy_imagenette.csv": b"path",
    }
    members = read_members(
        archive_named("imagenette2-160"), write_archive(tmp_path / "a.tgz", files)
    )
    contents = imagenette.parse(members, 224)
    assert contents.classes == ("n1", "n2")
    assert (contents.train[0].shape, contents.test[0].shape) == ((2, 255, 255, 3), (2, 224, 224, 3))
    np.testing.assert_allclose(contents.train[0][:, 9, 9], [(90, 90, 90), (200, 0, 0)], atol=3)
    assert contents.train[1].tolist() == [0, 1]
    with pytest.raises(RobustlensError, match=r"val/n1/c\.JPEG is not a readable"):
        imagenette.parse(members | {"val/n1/c.JPEG": b""}, 224)


def test_svhn_has_its_image_index_last_and_labels_zero_as_ten(tmp_path):
    pixels = np.random.RandomState(0).randint(0, 256, (32, 32, 3, 3), np.uint8)
    for split, labels in (("train", [[1], [2], [3]]), ("test", [[10], [1], [9]])):
        savemat(tmp_path / f"{split}_32x32.mat", {"X": pixels, "y": labels})
    test = read_images(build(dataset(tmp_path, "svhn"), tmp_path), "test")
    assert (test.labels.tolist(), test.mirror) == ([0, 1, 9], False)
    np.testing.assert_array_equal(test.pixels[1], pixels[..., 1])
    whole = (tmp_path / "test_32x32.mat").read_bytes()
    for content in (whole[:3000], b"<html>", b"<html>" * 100):
        (tmp_path / "test_32x32.mat").write_bytes(content)
        with pytest.raises(RobustlensError, match=r"test_32x32\.mat is cut short"):
            build(dataset(tmp_path, "svhn"), tmp_path)


def test_tiny_imagenet_is_labelled_by_its_annotations_in_sorted_class_order(tmp_path):
    files = {
        "tiny-imagenet-200/words.txt": b"n2\tgoldfish, Carassius\nn1\tbee\n",
        "tiny-imagenet-200/train/n2/images/n2_0.JPEG": jpeg((200, 0, 0), (64, 64)),
        "tiny-imagenet-200/train/n1/images/n1_0.JPEG": jpeg((0, 0, 200), (64, 64)),
        "tiny-imagenet-200/val/images/val_0.JPEG": jpeg((90, 90, 90), (64, 64), "L"),
        "tiny-imagenet-200/val/images/val_1.JPEG": jpeg((0, 200, 0), (64, 64)),
        "tiny-imagenet-200/val/val_annotations.txt": b"val_0.JPEG\tn2\t0\r\nval_1.JPEG\tn1\t0\r\n",
        "tiny-imagenet-200/test/images/test_0.JPEG": jpeg((0, 0, 0), (64, 64)),
    }
    folder = write_folder(tmp_path / "a", files)
    shutil.make_archive(tmp_path / "tiny-imagenet-200", "zip", folder)
    spec = dataset(tmp_path, "tiny-imagenet")
    assert spec == dataset(folder, "tiny-imagenet")
    test = read_images(build(spec, tmp_path), "test")
    assert (test.classes, test.labels.tolist()) == (("bee", "goldfish"), [1, 0])
    np.testing.assert_allclose(test.pixels[:, 63, 63], [(90, 90, 90), (0, 200, 0)], atol=3)
    (folder / "tiny-imagenet-200/val/images/val_1.JPEG").unlink()
    with pytest.raises(RobustlensError, match=r"val_1\.JPEG is missing"):
        build(dataset(folder, "tiny-imagenet"), folder)


def test_digits_are_repeatable_and_never_mirrored():
    first, second = (digits.generate(40, 32, seed=0) for _ in range(2))
    np.testing.assert_array_equal(first.train[0], second.train[0])
    assert (first.train[0].shape, first.test[0].shape) == ((40, 32, 32, 3), (500, 32, 32, 3))
    assert not first.mirror


def test_the_real_cifar10_is_recognised_and_has_its_known_statistics(real_data):
    spec = dataset(real_data, scale="paper")
    assert spec.source.contents == OFFICIAL
    train = read_images(build(spec, real_data), "train")
    assert np.bincount(train.labels).tolist() == [5000] * 10
    np.testing.assert_allclose(
        train.pixels.mean((0, 1, 2)) / 255, [0.4914, 0.4822, 0.4465], 0, 1e-4
    )
