import os

import pytest

from jcpb_yolo import InputError
from jcpb_yolo.labels.classes import renumber_classes
from jcpb_yolo.labels.dataset import load_dataset
from tests.helpers import ROOT, put, sample_of


def row(name):
    return f"10 16 50 16 50 32 10 32 {name} 0"


def classes_by_split(data):
    dataset = load_dataset(data)
    return {split: [dataset.names[c] for s in own for c in s.classes] for split, own in dataset.splits.items()}


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("images/{}/a.jpg", "labels/{}/a.txt"),
        ("{}/images/a.jpg", "{}/labelTxt-v1.5/DOTA-v1.5/a.txt"),
        ("{}/Images/a.JPG", "{}/Labels/A.TXT"),
        ("{}/a.png", "{}/a.png.txt"),
        ("JPEGImages-{}/a.jpg", "annotations_{}/a.txt"),
        ("images/{}2017/north/a.jpg", "labels/{}2017/north/a.txt"),
    ],
)
def test_the_same_name_in_two_splits_gets_its_own_labels(image, label):
    for split in ("train", "val"):
        put(f"set/{image.format(split)}")
        put(f"set/{label.format(split)}", row(f"{split}-ship"))
    assert classes_by_split("set") == {"train": ["train-ship"], "val": ["val-ship"]}


@pytest.mark.parametrize(
    "text",
    [
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images",  # Roboflow
        "path: .\ntrain: train\\images\nval: valid\\images",
        "path: C:\\Users\\someone\\ships\ntrain: train/images\nval: [valid/images]",
        "path: /home/someone/ships\ntrain: train\nvalid: list.txt",
        "names: [a, b]",
    ],
)
def test_paths_resolve_beside_the_yaml(text):
    for split, name in (("train", "a"), ("valid", "b")):
        put(f"set/{split}/images/{name}.jpg")
        put(f"set/{split}/labels/{name}.txt", row(name))
    put("set/list.txt", "./valid/images/b.jpg\r\n\r\n")
    assert classes_by_split(put("set/ships.yaml", text)) == {"train": ["a"], "val": ["b"]}


def test_image_sets_choose_the_splits_and_masks_are_left_out():
    for name in "abc":
        put(f"set/FullDataSet/AllImages/{name}.bmp")
        put(f"set/FullDataSet/LandMask/{name}.png")
        put(f"set/FullDataSet/Annotations/{name}.txt", row(name))
    for split, names in {"trainval": "a\nb", "val": "b", "test": "c"}.items():
        put(f"set/ImageSets/{split}.txt", names)
    assert classes_by_split("set") == {"train": ["a"], "val": ["b"], "test": ["c"]}


def test_our_own_results_inside_a_dataset_are_not_data():
    for folder in ("set", "set/runs/obb/val"):
        put(f"{folder}/a.jpg")
        put(f"{folder}/a.txt", row("ship"))
    assert classes_by_split("set") == {"train": ["ship"]}


def test_dotas_upright_labels_and_nested_parts():
    put("set/train/images/part1/images/a.png")
    put("set/train/labelTxt-v1.5/DOTA-v1.5_train/a.txt", row("turned"))
    put("set/train/labelTxt-v1.5/DOTA-v1.5_train_hbb/a.txt", row("upright"))
    assert classes_by_split(put("set/d.yaml", "train: train/images\nlabels: labelTxt-v1.5")) == {"train": ["turned"]}


def test_linked_folders_keep_their_labels():
    put("store/a.jpg")
    put("set/labels/a.txt", row("ship"))
    os.symlink("../store", "set/images")
    assert classes_by_split("set") == classes_by_split("set/images") == {"train": ["ship"]}


def test_two_label_sets_are_refused_until_one_is_chosen():
    put("set/images/a.jpg")
    for version in ("v1.0", "v1.5"):
        put(f"set/labelTxt-{version}/a.txt", row(version))
    with pytest.raises(InputError, match="labelled by both"):
        load_dataset("set")
    assert classes_by_split(put("set/mine.yaml", "labels: labelTxt-v1.5")) == {"train": ["v1.5"]}


def test_orphans_and_unlabelled_images_are_reported():
    for name in ("a", "b"):
        put(f"set/images/{name}.jpg")
    for name in ("a", "c"):
        put(f"set/labels/{name}.txt", row("ship"))
    warnings = "\n".join(load_dataset("set").report.warnings)
    assert "c.txt has no image" in warnings
    assert "1 train images have no label file" in warnings


def test_a_stray_label_never_lands_on_another_splits_image():
    for name in ("train/a", "train/b", "val/c"):
        put(f"set/images/{name}.jpg")
    for name in ("val/a", "train/b", "val/c"):
        put(f"set/labels/{name}.txt", row(name[-1]))
    assert classes_by_split("set") == {"train": ["b"], "val": ["c"]}


def test_a_missing_val_split_is_held_out_by_seed(capsys):
    for index in range(10):
        put(f"set/{index}.jpg")
        put(f"set/{index}.txt", row("ship"))
    first, again, other = ([s.image for s in load_dataset("set").train_and_val(seed)[1]] for seed in (0, 0, 1))
    assert first == again != other
    assert len(first) == 2
    assert not {sample.image for sample in load_dataset("set").train_and_val(0)[0]} & set(first)
    assert "holding out 2 of 10" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: images\nnames: [ship, Ship]", "classes 0 and 1 are both called"),
        ("train: images\nnames: {0: a, 2: b}", "numbered 0 to 1"),
        ("train: images\nnames:\n  0: a\n  0: b", "d.yaml:4: .*'0' is given twice"),
        ("train: images\nnc: 3\nnames: [ship]", "nc is 3, but there are 1"),
        ("train: imgs", "train: 'imgs' is not in"),
        ("train: images\nnames: [a\nval: b", "d.yaml:3: not valid YAML"),
        ("train: images\nnames: [aéronef]".encode("cp1252"), "d.yaml:2: this is not UTF-8"),
    ],
)
def test_a_wrong_yaml_says_why(text, message):
    put("set/images/a.jpg")
    with pytest.raises(InputError, match=message):
        load_dataset(put("set/d.yaml", text))


def test_a_yaml_runs_nothing(tmp_path):
    put("set/a.jpg")
    put("set/a.txt", row("ship"))
    load_dataset(put("set/d.yaml", "train: .\ndownload: open('pwned', 'w')\nx: !!python/object/apply:os.mkdir [pwned]"))
    assert not (tmp_path / "pwned").exists()


@pytest.mark.parametrize(
    ("own", "expected"),
    [(["ship", "plane"], [2, 0]), (["0", "1"], [0, 1]), (["Small-Vehicle", "tank"], [1])],
)
def test_val_pairs_classes_with_the_models_by_name(own, expected):
    sample = sample_of([[9, 9, 4, 2, 0]] * 2, classes=[0, 1])
    assert renumber_classes([sample], own, ["plane", "small vehicle", "ship"])[0].classes.tolist() == expected


def test_names_that_differ_are_paired_only_when_asked():
    sample, model_names = sample_of([[9, 9, 4, 2, 0]] * 2, classes=[0, 1]), ["ship", "truck"]
    with pytest.raises(InputError, match="nothing in common.*class_map"):  # noqa: RUF043
        renumber_classes([sample], ["cat", "dog"], model_names)
    assert renumber_classes([sample], ["ship", "dog"], model_names)[0].classes.tolist() == [0]
    paired = renumber_classes([sample], ["lorry", "boat"], model_names, {"Lorry": "truck", "boat": "ship"})
    assert paired[0].classes.tolist() == [1, 0]
    with pytest.raises(InputError, match="'boat: shp' must pair"):
        renumber_classes([sample], ["lorry", "boat"], model_names, {"boat": "shp"})


@pytest.mark.parametrize(
    ("name", "image", "label", "category", "count"),
    [
        ("dota-1.0", "DOTA/{}/images/P0.png", "DOTA/{}/labelTxt-v1.0/labelTxt/P0.txt", "harbor", 15),
        ("dota-1.5", "DOTA/{}/images/P0.png", "DOTA/{}/labelTxt-v1.5/P0.txt", "container-crane", 16),
        ("dota-2.0", "DOTA/{}/images/P0.png", "DOTA/{}/labelTxt-v2.0/P0.txt", "helipad", 18),
        ("dior-r", "DIOR/JPEGImages/{}.jpg", "DIOR/Annotations/Oriented Bounding Boxes/{}.txt", "golffield", 20),
        ("hrsc2016", "HRSC2016/FullDataSet/AllImages/{}.bmp", "HRSC2016/FullDataSet/Annotations/{}.txt", "ship", 1),
        ("ucas-aod", "UCAS_AOD/CAR/{}.png", "UCAS_AOD/CAR/{}.txt", "car", 2),
        ("ssdd", "SSDD/JPEGImages/{}.jpg", "SSDD/Annotations/{}.txt", "ship", 1),
        ("vhr10", "VHR-10/images/{}.jpg", "VHR-10/labels/{}.txt", "storage_tank", 10),
    ],
)
def test_shipped_dataset_yamls(name, image, label, category, count):
    file = put(f"{name}.yaml", (ROOT / f"datasets/{name}.yaml").read_bytes())
    with pytest.raises(InputError, match="Get the data from"):
        load_dataset(file)
    for split in ("train", "val"):
        put(image.format(split))
        put(label.format(split), row(category))
    dataset = load_dataset(file)
    assert len(dataset.names) == count
    assert sum(len(sample.classes) for own in dataset.splits.values() for sample in own) == 2
