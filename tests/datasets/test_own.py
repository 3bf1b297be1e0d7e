"""Tests the loading of a user's own images, from untidy folders and from .npz files."""

import io
import unicodedata

import numpy as np
import pytest
import torch
from PIL import Image
from support import write_folder

import robustlens as rl
from robustlens.datasets.own.collection import open_images

GREYS = np.arange(64, dtype=np.uint8).reshape(8, 8) * 4
PICTURE = Image.fromarray(GREYS).convert("RGB")
PIXELS = np.random.RandomState(0).randint(0, 256, (6, 8, 8, 3), np.uint8)
LABELS = np.arange(6) % 3


def saved(image=PICTURE, kind="PNG", **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def turned_by_exif():
    exif = Image.Exif()
    exif[0x0112] = 6  # a viewer turns it clockwise
    return saved(PICTURE.rotate(90), exif=exif)


def tidy(test="test"):
    return {
        f"{split}/{name}/a.png": saved() for split in ("train", test) for name in ("cat", "été")
    }


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("A.PNG", saved()),
        ("grey.png", saved(PICTURE.convert("L"))),
        ("alpha.png", saved(PICTURE.convert("RGBA"))),
        ("palette.gif", saved(PICTURE.convert("L").convert("P"), "GIF")),
        ("cmyk.TIF", saved(PICTURE.convert("CMYK"), "TIFF")),
        ("cmyk.JPG", saved(PICTURE.convert("CMYK"), "JPEG", quality=100)),
        ("deep.png", saved(Image.fromarray(GREYS.astype(np.uint16) * 257))),
        ("deep.pgm", saved(Image.fromarray(GREYS.astype(np.uint16) * 257), "PPM")),
        ("turned.png", turned_by_exif()),
        ("really a png.jpg", saved()),
        ("2024/nested.png", saved()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_way_of_saving_a_picture_gives_its_pixels(tmp_path, name, content):
    images = rl.load_images(write_folder(tmp_path, {f"cat/{name}": content}))
    np.testing.assert_allclose(images.pixels[0], np.asarray(PICTURE, int), atol=1)


def test_what_is_transparent_becomes_white(tmp_path):
    write_folder(tmp_path, {"cat/a.png": saved(Image.new("RGBA", (4, 4), (9, 0, 0, 0)))})
    assert rl.load_images(tmp_path)[0][0].unique().tolist() == [1]


def test_mixed_sizes_need_a_size_and_keep_their_central_square(tmp_path):
    wide = Image.new("RGB", (24, 8), "red")
    wide.paste(PICTURE, (8, 0))
    write_folder(tmp_path, {"cat/a.png": saved(), "cat/wide.png": saved(wide)})
    with pytest.raises(rl.RobustlensError, match=r"a\.png and .*wide\.png differ in size"):
        rl.load_images(tmp_path)
    assert torch.equal(*rl.load_images(tmp_path, size=8).pixels)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("test", ["val", "Test", "valid", "Validation", "test_set"])
def test_litter_and_spellings_change_nothing(tmp_path, test):
    files = {unicodedata.normalize("NFD", name): content for name, content in tidy(test).items()}
    litter = ".DS_Store", "train/cat/._a.png", "train/Thumbs.db", "train/.ipynb_checkpoints/a.png"
    untidy = open_images(write_folder(tmp_path / "a", files | dict.fromkeys(litter, b"x")))
    assert untidy.classes == ("cat", "été")
    assert untidy.checksum() == open_images(write_folder(tmp_path / "b", tidy())).checksum()


def test_a_visible_stray_is_named(tmp_path):
    write_folder(tmp_path, tidy() | {"test/cat/notes.txt": b"", "test/loose.png": saved()})
    with pytest.warns(UserWarning, match=r"Left out 2.*notes\.txt.*loose\.png"):
        assert len(rl.load_images(tmp_path)) == 2


def test_splits_under_unknown_names_do_not_pass_for_classes_in_silence(tmp_path):
    write_folder(
        tmp_path,
        {name.replace("train", "learn"): content for name, content in tidy("holdout").items()},
    )
    with pytest.raises(rl.RobustlensError, match=r"may be holdout, learn, or .*\(cat, été\)"):
        rl.load_images(tmp_path)
    assert rl.load_images(tmp_path, classes=["learn", "holdout"]).classes == ("learn", "holdout")


def test_numbered_labels_are_renumbered_or_the_mapping_is_refused(tmp_path):
    np.savez(tmp_path / "set.npz", images=PIXELS, labels=LABELS)
    images = rl.load_images(tmp_path / "set.npz", classes={0: 281, 1: 0, 2: 7})
    assert images.labels.tolist() == [281, 0, 7] * 2
    with pytest.raises(rl.RobustlensError, match="class '0'"):
        rl.load_images(tmp_path / "set.npz", classes={"cat": 281})


def test_a_class_may_be_called_train_and_val_may_stand_beside_test(tmp_path):
    vehicles = write_folder(tmp_path / "a", {"car/a.png": saved(), "train/a.png": saved()})
    write_folder(vehicles, {"test_tube/a.png": saved()})
    assert rl.load_images(vehicles).classes == ("car", "test_tube", "train")
    both = write_folder(tmp_path / "b", tidy() | tidy("val") | {"val/cat/b.png": saved()})
    assert [len(rl.load_images(both, split=split)) for split in ("test", "val")] == [2, 3]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"test/cat/cut.png": saved()[:50]}, r"cut\.png is not a readable image"),
        ({"test/cat/empty.jpg": b""}, r"empty\.jpg is not a readable image"),
        ({"test/cat/script.png": saved(kind="EPS")}, r"script\.png is not a readable image"),
        ({"test/cat/phone.HEIC": b""}, r"phone\.HEIC. Convert it"),
        ({"test/dog/.DS_Store": b""}, "dog has no images"),
        ({"train/dog/a.png": saved()}, "'dog' is missing from the test images"),
        ({"test/dog/a.png": saved()}, "'dog' is missing from the training images"),
    ],
)
def test_a_fault_is_named(tmp_path, extra, message):
    with pytest.raises(rl.RobustlensError, match=message):
        rl.load_images(write_folder(tmp_path, tidy() | extra))


def test_labels_follow_the_models_classes(tmp_path):
    write_folder(tmp_path, tidy())
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3))
    with pytest.raises(rl.RobustlensError, match="2 classes but the model has 3"):
        rl.evaluate(model, rl.load_images(tmp_path))
    for classes, labels in ((["été", "dog", "cat"], [2, 0]), ({"été": 0, "cat": 1}, [1, 0])):
        result = rl.evaluate(model, rl.load_images(tmp_path, classes=classes), attacks=[])
        assert result.per_image["label"].tolist() == labels
    with pytest.raises(rl.RobustlensError, match="class 'été'"):
        rl.load_images(tmp_path, classes=["cat", "dog"])


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": PIXELS, "labels": LABELS},
        {"x_train": PIXELS[:3], "y_train": LABELS[:3], "x_test": PIXELS, "y_test": LABELS},
        {"val_images": PIXELS, "val_labels": LABELS[:, None].astype(np.uint8)},
        {"X": PIXELS.transpose(0, 3, 1, 2) / 255, "y": np.eye(3)[LABELS]},
        {"images": PIXELS.astype(np.float32), "labels": np.array(list("abc"))[LABELS]},
    ],
)
def test_every_usual_npz_gives_the_same_images(tmp_path, arrays):
    np.savez_compressed(tmp_path / "set.npz", **arrays)
    images = rl.load_images(tmp_path / "set.npz")
    np.testing.assert_array_equal(images.pixels, PIXELS)
    np.testing.assert_array_equal(images.labels, LABELS)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": PIXELS, "arr_1": LABELS}, "holds arr_0, arr_1. Name its arrays"),
        ({"images": PIXELS / 64 - 2, "labels": LABELS}, "range over"),
        ({"images": PIXELS, "labels": LABELS[:5]}, "6 images, and labels of shape"),
        ({"images": PIXELS, "labels": LABELS - 1}, "whole number from 0"),
        ({"images": PIXELS, "labels": LABELS.astype(object)}, "Save plain arrays"),
    ],
)
def test_a_faulty_npz_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(rl.RobustlensError, match=message):
        rl.load_images(tmp_path / "set.npz")
