"""Labels and ids are paired and spelled by evidence in the files, or the input is refused."""

import csv
import shutil
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import kaggle_digits as kd
from tests.conftest import write_data, write_experiment
from tests.synthetic import (
    load_dataset,
    make_stripes,
    write_class_directories,
    write_competition,
    write_images,
    write_rows,
    write_sample,
)

LABELS = np.random.default_rng(0).permutation(30) % 3
IMAGES = make_stripes(LABELS)


@pytest.fixture(autouse=True)
def no_data(root):
    shutil.rmtree("data")
    Path("data").mkdir()


def submit_table():
    kd.tune(write_experiment())
    return pd.read_csv(kd.submit().path, dtype=str, keep_default_na=False)


@pytest.mark.parametrize("column", ["has_cactus", "target"])
def test_an_ambiguous_positive_class_needs_the_key_and_is_then_printed(kdigits, column):
    labels = write_class_directories(["cactus", "no_cactus"], "auc")
    write_sample(column, value=0.5)
    status, _, errors = kdigits("check", "competition.toml")
    assert (status, "Set positive_class" in errors) == (2, True)
    write_competition("auc", positive_class="cactus")
    assert (submit_table()[column].astype(float) > 0.5).tolist() == (labels == 0).tolist()
    assert "cactus, whose probability" in kdigits("check", "competition.toml")[1]
    assert "positive class, cactus" in kdigits("submit")[1]


@pytest.mark.parametrize(
    ("classes", "column", "expected"),
    [(["cat", "dog"], "Cat", "cat"), (["0", "1"], "target", "1"), (["False", "True"], "y", "True")],
)
def test_a_positive_class_that_the_files_give_needs_no_key(classes, column, expected):
    write_class_directories(classes, "log_loss")
    write_sample(column, value=0.5)
    assert load_dataset().positive_class == expected


@pytest.mark.parametrize(("value", "message"), [("bird", "is not a class"), ("dog", "contradicts")])
def test_a_wrong_positive_class_is_refused(value, message):
    write_class_directories(["cat", "dog"], "auc", positive_class=value)
    write_sample("cat", value=0.5)
    with pytest.raises(kd.UserError, match=message):
        load_dataset()


@pytest.mark.parametrize(
    ("name", "header", "message"),
    [
        ("{}.png", ["label"], "order in .* is ambiguous"),
        ("{:02}.png", ["writer", "label"], "no column names the files"),
        ("{:02}.png", ["label"], None),
    ],
)
def test_image_files_are_paired_by_order_only_if_there_is_one_order(name, header, message):
    write_images("data/train", IMAGES, map(name.format, range(30)))
    write_rows("data/labels.csv", header, *([7, label][-len(header) :] for label in LABELS))
    write_competition(train_labels="data/labels.csv")
    if message:
        with pytest.raises(kd.UserError, match=f"{message}.*id_column"):
            load_dataset()
    else:
        assert np.array_equal(load_dataset().training.labels, LABELS)


@pytest.mark.parametrize("first_id", [0, 1])
def test_an_array_is_paired_with_a_sorted_label_table_by_row_number(first_id):
    np.save("data/train.npy", IMAGES)
    table = pd.DataFrame({"id": np.arange(30) + first_id, "label": LABELS}).sort_values("label")
    table.to_csv("data/labels.csv", index=False)
    write_competition(train_labels="data/labels.csv")
    assert np.array_equal(load_dataset().training.labels, LABELS)
    table[["label"]].to_csv("data/labels.csv")  # an index says nothing of the images' order
    with pytest.raises(kd.UserError, match=r"row numbers out of order.*id_column"):
        load_dataset()


@pytest.mark.parametrize("bad_row", [[2, 7, 0], [1, 1, 0], [0, 0, 0], [np.nan, 1, 0]])
def test_a_label_matrix_that_is_not_one_hot_is_refused_at_its_first_bad_row(bad_row):
    one_hot = np.eye(3)[LABELS]
    one_hot[[4, 9]] = bad_row
    np.savez("data/train.npz", x=IMAGES, y=one_hot)
    with pytest.raises(kd.UserError, match=r"row 5: .* is not one-hot"):
        load_dataset()


def test_npy_labels_may_be_bytes_but_not_a_structured_array():
    np.save("data/train.npy", IMAGES)
    np.save("data/y.npy", np.array(["é".encode(), b"b", b"c"])[LABELS])
    write_competition(train_labels="data/y.npy")
    assert load_dataset().training.classes.tolist() == ["b", "c", "é"]
    np.save("data/y.npy", np.zeros(30, [("label", int), ("writer", int)]))
    with pytest.raises(kd.UserError, match=r"structured array \(label, writer\)"):
        load_dataset()


def test_a_named_array_finds_the_labels_of_its_split():
    np.savez("data/d.npz", x_train=IMAGES, y_train=LABELS, x_test=IMAGES[:5], y_test=LABELS[:5])
    write_competition(train="data/d.npz/x_train")
    assert np.array_equal(load_dataset().training.labels, LABELS)


@pytest.mark.parametrize(
    "classes", [["0030", "0e01", "0e02"], ["1000", "1e3", "5"], ["AS", "EU", "NA"]]
)
def test_classes_stay_distinct_and_as_spelled(root, classes):
    write_data(
        root / "data", np.tile(IMAGES, (2, 1, 1))[:33], np.array(classes)[LABELS[np.r_[:30, :3]]], 3
    )
    assert sorted(load_dataset().training.classes) == classes


def test_both_unicode_forms_of_a_label_are_one_class(root):
    labels = np.array(["é", "b", "c"], "U2")[LABELS]
    labels[:15] = [normalize("NFD", label) for label in labels[:15]]
    write_data(root / "data", IMAGES, labels, 3)
    assert load_dataset().training.classes.tolist() == ["b", "c", "é"]


@pytest.mark.parametrize(
    ("directories", "placeholder", "expected"),
    [
        (["00000", "00001", "00016"], "0", ["0", "1", "16"]),
        (["00001", "00002", "00016"], "0", ["1", "2", "16"]),
        (["0", "1", "16"], "000", ["000", "001", "016"]),
        (["Ant", "Bee", "Cat"], "cat", ["ant", "bee", "cat"]),
    ],
)
def test_labels_are_submitted_as_the_sample_spells_them(directories, placeholder, expected):
    labels = np.array(expected)[write_class_directories(directories)].tolist()
    write_sample("label", value=placeholder)
    write_rows(
        "data/answers.csv",
        ["id", "label"],
        *((f"{index}.png", y) for index, y in enumerate(labels)),
    )
    assert submit_table().label.tolist() == labels
    assert kd.submissions()[0].practice_score == 1
    assert kd.predict("data/test/2.png").label.astype(str).tolist() == labels[2:3]


def test_a_sample_column_that_is_no_training_class_gets_a_floor_probability():
    write_class_directories(["a", "b", "d"], "log_loss")
    write_sample(*"abcd", value=0.25)
    table = submit_table()
    assert (list(table), set(table.c.astype(float))) == (["id", *"abcd"], {1e-6})


def test_a_sample_of_probabilities_is_refused_under_accuracy():
    write_class_directories(["0", "1"])
    write_sample("has_cactus", value=0.5)
    with pytest.raises(kd.UserError, match=r"holds 0.5, a probability.*Set metric"):
        load_dataset()


def test_a_parquet_range_index_gives_the_ids():
    np.savez("data/train.npz", x=IMAGES, y=LABELS)
    table = pd.DataFrame(IMAGES[:4].reshape(4, -1)).add_prefix("pixel")
    table.set_index(pd.RangeIndex(500, 504, name="id")).to_parquet("data/test.parquet")
    assert load_dataset().template.ids.tolist() == ["500", "501", "502", "503"]


@pytest.mark.parametrize("metric", ["accuracy", "log_loss"])
@pytest.mark.parametrize("classes", [["id", "label", "row"], ["cat", "confidence", "dog"]])
def test_predictions_are_read_back_whatever_the_classes_are_named(classes, metric):
    labels = write_class_directories(classes, metric)
    if metric == "log_loss":
        write_sample(*classes, value=0.3)
    expected = submit_table()
    assert kd.predict("data/test", probabilities=True).iloc[:, 1].tolist() == [
        classes[y] for y in labels
    ]
    kd.export("theirs")
    for path in (Path("theirs/validation.csv"), Path("theirs/test.csv")):
        path.write_text(path.read_text().replace("cat", "CAT", 1))
    files = 'validation = "theirs/validation.csv"\ntest = "theirs/test.csv"'
    kd.tune(write_experiment("friend", "predictions", params=files))
    assert not len(kd.compare(kd.submit("friend-1").path, kd.submissions()[0].file).ids)
    assert len(expected) == 12


NAMES = st.one_of(
    st.from_regex(r"[1-9][0-9a-f]{1,3}|0[0-9]e0[1-9]|0{1,2}[1-9]", fullmatch=True),
    st.text("aBé数 ,;'", min_size=1, max_size=3).map("x{}z".format),
)


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    classes=st.lists(NAMES, min_size=3, max_size=3, unique=True),
    ids=st.lists(NAMES, min_size=6, max_size=6, unique=True),
    suffix=st.sampled_from(["csv", "parquet"]),
)
def test_labels_and_ids_round_trip(classes, ids, suffix):
    shutil.rmtree("data")
    Path("data").mkdir()
    labels, pixels = np.array(classes)[LABELS], pd.DataFrame(IMAGES.reshape(30, -1)).add_prefix("p")
    for role, table in [
        ("train", pixels.assign(label=labels)),
        ("test", pixels[:6].assign(id=ids)),
    ]:
        getattr(table, f"to_{suffix}")(f"data/{role}.{suffix}", index=False)
    kd.tune(write_experiment())
    rows = list(csv.reader(kd.submit().path.read_text().splitlines()))[1:]
    assert rows == [list(pair) for pair in zip(ids, labels[:6], strict=True)]


@pytest.mark.parametrize(
    ("form", "first_id", "is_refused"),
    [("img_{}", 0, True), ("{}.png", 1, True), ("{}", 5000, False)],
)
def test_other_shuffled_ids_beside_an_array_are_never_taken_for_rows(form, first_id, is_refused):
    np.save("data/train.npy", IMAGES)
    ids = map(form.format, np.random.default_rng(1).permutation(30) + first_id)
    write_rows("data/labels.csv", ["id", "label"], *zip(ids, LABELS, strict=True))
    write_competition(train_labels="data/labels.csv")
    if is_refused:
        with pytest.raises(kd.UserError, match="row numbers out of order"):
            load_dataset()
    else:
        assert np.array_equal(load_dataset().training.labels, LABELS)


def test_na_among_words_is_a_missing_label(root):
    write_data(root / "data", IMAGES, np.array(["CAT", "DOG", "NA"])[LABELS], 3)
    with pytest.raises(kd.UserError, match="the value is missing"):
        load_dataset()


def test_a_sample_whose_labels_are_no_classes_is_refused():
    write_class_directories(["cat", "dog"])
    write_rows("data/sample_submission.csv", ["id", "label"], *((n, n % 2) for n in range(12)))
    with pytest.raises(kd.UserError, match="has the labels 0, 1, but the training classes are cat"):
        load_dataset()


def test_a_blank_sample_keeps_a_column_that_is_no_training_class():
    write_class_directories(["a", "b", "d"], "log_loss")
    write_sample(*"abcd", value="")
    assert load_dataset().template.header == ["id", *"abcd"]
