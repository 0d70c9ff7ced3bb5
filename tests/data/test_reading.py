"""CSV files in the dialects that real tools write."""

import csv
import gzip
import os
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kaggle_digits as kd
from kaggle_digits.config.workspace import Workspace
from kaggle_digits.data.loading import load_dataset
from kaggle_digits.data.reading import csv as csv_reader
from kaggle_digits.data.reading import files, sources
from tests.conftest import IMAGES, LABELS, write_csv, write_data, write_experiment

DIGITS, CLASSES = IMAGES[:130, 2:26:2, 2:26:2], LABELS[:130] % 3
TRAIN, TEST, SAMPLE = (
    Path("data", f"{name}.csv") for name in ("train", "test", "sample_submission")
)


@pytest.fixture(autouse=True)
def small_data(root):
    write_data(root / "data", DIGITS, CLASSES)


def load_current_dataset():
    return load_dataset(Workspace.find_enclosing().data_sources)


def rewrite_csv(path, change=lambda rows: rows, encoding="utf-8", **dialect):
    rows = change(list(csv.reader(path.read_text().splitlines())))
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **{"lineterminator": "\n"} | dialect).writerows(rows)


def map_cells(change, labels=False):
    def transform_rows(rows):
        start = int(rows[0][0] == "label" and not labels)
        return [rows[0], *(row[:start] + [change(int(c)) for c in row[start:]] for row in rows[1:])]

    return transform_rows


def sort_columns(key):
    return lambda rows: list(
        zip(*sorted(zip(*rows, strict=True), key=lambda c: key(c[0])), strict=True)
    )


def map_header(change):
    return lambda rows: [list(map(change, rows[0])), *rows[1:]]


def set_cell(line, column, text):
    def transform_rows(rows):
        rows[line - 1][column - 1] = text
        return rows

    return transform_rows


def add_row_numbers(name, start):
    return lambda rows: [
        name + rows[0],
        *([index, *row] for index, row in enumerate(rows[1:], start)),
    ]


def assert_clean(dataset):
    training = dataset.training
    assert np.array_equal(training.images[..., 0], DIGITS[:30])
    assert np.array_equal(dataset.test_images[..., 0], DIGITS[30:])
    assert training.classes[training.labels].tolist() == list(map(str, CLASSES[:30]))
    assert dataset.template.ids.tolist() == list(map(str, range(1, 101)))


ANY_FILE = {
    "BOM": {"encoding": "utf-8-sig"},
    "UTF-16 with tabs": {"encoding": "utf-16", "delimiter": "\t"},
    "CRLF": {"lineterminator": "\r\n"},
    "CR": {"lineterminator": "\r"},
    "semicolons": {"delimiter": ";"},
    "quoted": {"quoting": csv.QUOTE_ALL},
    "upper case": {"change": map_header(str.upper)},
    "spaced names": {"change": map_header(" {} ".format)},
    "spaced cells": {"change": map_cells(" {} ".format, labels=True)},
    "blank rows": {"change": lambda r: [[], *r[:4], [], ["  "], [""] * len(r[0]), *r[4:], []]},
    "title": {"change": lambda r: [["Digits; saved in 2027"], [], *r]},
    "padded title": {"change": lambda r: [["Digits"] + [""] * (len(r[0]) - 1), *r]},
    "pandas index": {"change": add_row_numbers([""], 0)},
    "pandas index, read back": {"change": add_row_numbers(["Unnamed: 0"], 0)},
    "R index": {"change": add_row_numbers([""], 1), "quoting": csv.QUOTE_ALL},
    "R table": {"change": add_row_numbers([], 1)},
    "trailing delimiter": {"change": lambda r: [[*row, ""] for row in r]},
    "a column of notes": {
        "change": lambda r: [[*r[0], "Usage"], *([*row, "Public"] for row in r[1:])]
    },
    "label last": {"change": sort_columns(lambda name: name == "label")},
    "sorted as text": {"change": sort_columns(str)},
    "decimals": {"change": map_cells("{}.0".format, labels=True)},
    "decimal commas": {"change": map_cells("{},0".format, labels=True), "delimiter": ";"},
    "savetxt": {"change": map_cells("{:.18e}".format, labels=True)},
}
IMAGE_FILES = {
    "exponents": map_cells("{}E0".format, labels=True),
    "0 to 1": map_cells(lambda pixel: f"{pixel / 255:.4f}"),
    "-1 to 1": map_cells(lambda pixel: f"{pixel / 127.5 - 1:.4f}"),
    "0 to 16": map_cells(lambda pixel: f"{pixel * 16 / 255:.4f}"),
    "16 bits": map_cells(lambda pixel: pixel * 257),
    "standardised": map_cells(lambda pixel: f"{(pixel - 33.3) / 78.6:.4f}"),
    "dark on light": map_cells(lambda pixel: 255 - pixel),
    "numbered from 1": map_header(lambda n: n if n == "label" else f"pixel{int(n[5:]) + 1}"),
    "bare numbers": map_header(lambda name: name.removeprefix("pixel")),
    "row x column": map_header(
        lambda n: n if n == "label" else "{}x{}".format(*divmod(int(n[5:]), 12))
    ),
}


@pytest.mark.parametrize("paths", [[TRAIN], [TEST], [SAMPLE]], ids=str)
@pytest.mark.parametrize("form", ANY_FILE)
def test_each_csv_dialect_reads_as_the_clean_file(form, paths):
    rewrite_csv(*paths, **ANY_FILE[form])
    assert_clean(load_current_dataset())


@pytest.mark.parametrize("form", IMAGE_FILES)
def test_each_pixel_encoding_reads_as_the_clean_file(form):
    for path in (TRAIN, TEST):
        rewrite_csv(path, IMAGE_FILES[form])
    assert_clean(load_current_dataset())


def test_gzipped_files():
    for path in (TRAIN, TEST, SAMPLE):
        path.with_suffix(".csv.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    assert_clean(load_current_dataset())


@pytest.mark.parametrize("prefix", ["", "Kannada-MNIST/", "sign_mnist_"])
def test_an_unopened_zip(prefix):
    with zipfile.ZipFile("data/digit-recognizer.zip", "w") as archive:
        for path in (TRAIN, TEST, SAMPLE):
            archive.write(path, prefix + path.name)
            archive.writestr(f"__MACOSX/._{prefix}{path.name}", "junk")
            path.unlink()
    assert_clean(load_current_dataset())


@pytest.mark.parametrize(
    ("path", "change", "message"),
    [
        (
            TRAIN,
            lambda r: [*r[:-1], r[-1][:40]],
            "line 31, column 41 (pixel39): the row has 40 cells",
        ),
        (TRAIN, lambda r: [*r[:5], [], [*r[5], 0], *r[6:]], "line 7, column 146: the row has 146"),
        (TRAIN, set_cell(4, 9, ""), "line 4, column 9 (pixel7): the cell is empty"),
        (TEST, set_cell(4, 9, "x"), "line 4, column 9 (pixel8): 'x' is not a number"),
        (TEST, set_cell(4, 9, "NaN"), "line 4, column 9 (pixel8): nan is outside"),
        (
            TRAIN,
            set_cell(6, 3, "256"),
            "line 6, column 3 (pixel1): 256 is outside this file's 0 to 255",
        ),
        (TRAIN, set_cell(6, 3, "-1"), "line 6, column 3 (pixel1): -1 is outside"),
        (
            TRAIN,
            lambda r: set_cell(6, 3, "7")(IMAGE_FILES["0 to 1"](r)),
            "line 6, column 3 (pixel1): 7 is outside",
        ),
        (TRAIN, set_cell(8, 1, ""), "line 8, column 1 (label): the value is missing"),
        (TRAIN, set_cell(8, 1, "NA"), "line 8, column 1 (label): the value is missing"),
        *(
            (
                TRAIN,
                lambda r, gap=gap: [*r, *([gap, *row[1:]] for row in r[1:])],
                "line 32, column 1 (label): the value is missing",
            )
            for gap in ("n/a", "#DIV/0!", "?", "null")
        ),
        (TRAIN, set_cell(8, 1, "77"), 'line 8, column 1 (label): the class "77" has too few'),
        (
            TRAIN,
            lambda r: [r[0], *(["4", *row[1:]] for row in r[1:])],
            'line 2, column 1 (label): every label is "4"',
        ),
        (TRAIN, lambda r: [row[:-7] for row in r[1:]], "has no header, and its 138 columns"),
        (SAMPLE, lambda r: r[1:], "line 1: these are values"),
        (TRAIN, lambda r: r[:1], "no rows of data"),
        (TRAIN, lambda r: [], "no rows of data"),
        (TRAIN, lambda r: [["<!DOCTYPE html>"], ["<body>Sign in"]], "line 1: this is a web page"),
        (TRAIN, set_cell(1, 5, "pixel2"), "line 1, column 5 (pixel2): column 4 is the same pixel"),
        (TRAIN, set_cell(1, 5, "weight"), "line 1, column 6 (pixel4): pixel 3 has no column"),
        (TEST, add_row_numbers(["key"], 0), "line 1, column 1 (key): these may be ids"),
        (TRAIN, lambda r: [row[:5] + row[6:] for row in r], "pixel 4 has no column"),
        (TRAIN, lambda r: [row[:-1] for row in r], "143 pixel columns do not make"),
        (TRAIN, lambda r: [row[1:] for row in r], 'no column is "Label"'),
        (TEST, lambda r: [row[:-1] for row in r], "line 1: there are 143 pixel columns"),
        (TEST, IMAGE_FILES["0 to 16"], "the scales differ"),
        (TRAIN, lambda r: set_cell(6, 3, "255")(IMAGE_FILES["0 to 16"](r)), "255 is outside"),
        (TEST, IMAGE_FILES["dark on light"], "look inverted"),
        (
            TEST,
            add_row_numbers(["id"], 0),
            "line 2, column 1 (id): the sample submission has no id 0",
        ),
        (SAMPLE, lambda r: r[:-1], "has 99 rows, but"),
        (SAMPLE, set_cell(5, 1, "2"), "line 5, column 1 (ImageId): the id 2 is repeated"),
    ],
)
def test_an_invalid_file_is_refused_with_its_line_and_column(kdigits, path, change, message):
    rewrite_csv(path, change)
    status, _, errors = kdigits("tune", write_experiment())
    assert status == 2
    assert errors.startswith(str(path))
    assert message in errors


def test_swapped_files_are_reported_as_swapped():
    train = TRAIN.read_bytes()
    TEST.replace(TRAIN)
    TEST.write_bytes(train)
    with pytest.raises(kd.UserError, match="swapped"):
        load_current_dataset()


def test_an_error_is_located_without_reading_the_file_again(monkeypatch):
    rewrite_csv(TRAIN, lambda r: set_cell(9, 1, "77")([*r[:3], [], *r[3:]]))
    for _ in range(2):
        with pytest.raises(kd.UserError, match=r"line 9, column 1 \(label\): the class"):
            load_current_dataset()
        monkeypatch.setattr(sources, "read_file", None)


@pytest.mark.parametrize("name", ["train.csv.gz", "all.zip"])
def test_a_truncated_archive_is_refused(name):
    Path("data", name).write_bytes(gzip.compress(TRAIN.read_bytes())[:500])
    TRAIN.unlink()
    with pytest.raises(kd.UserError, match=f"{name} is corrupt or truncated"):
        load_current_dataset()


def test_missing_data_says_how_to_get_it():
    TRAIN.unlink()
    with pytest.raises(kd.UserError, match=r"train.csv is missing. Run `kdigits download`"):
        load_current_dataset()


@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [(csv_reader, "MAX_ROWS", 10), (csv_reader, "MAX_COLUMNS", 100), (files, "MAX_BYTES", 5000)],
)
def test_limits(monkeypatch, module, limit, value):
    TRAIN.with_suffix(".csv.gz").write_bytes(gzip.compress(TRAIN.read_bytes()))
    TRAIN.unlink()
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(kd.UserError, match=f"limit of {value:,}"):
        load_current_dataset()


def test_data_is_parsed_once_and_a_change_of_the_same_size_and_date_is_noticed(monkeypatch):
    load_current_dataset()
    with monkeypatch.context() as patch:
        patch.setattr(sources, "read_file", None)
        assert_clean(load_current_dataset())
    before = TRAIN.stat()
    rewrite_csv(TRAIN, set_cell(2, 2, "9"))
    os.utime(TRAIN, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert TRAIN.stat().st_size == before.st_size
    assert load_current_dataset().training.images[0, 0, 0, 0] == 9


def test_a_corrupt_cache_is_rebuilt():
    load_current_dataset()
    Path(".kdigits/cache/train.npz").write_bytes(b"PK\x03\x04")
    assert_clean(load_current_dataset())


def submit_toy():
    kd.tune(write_experiment(model="toy"))
    submission = kd.submit()
    return list(csv.reader(submission.path.read_text().splitlines())), submission.manifest


def test_kannada_ids_are_matched_by_value():
    clean, _ = submit_toy()
    rewrite_csv(TEST, lambda r: (rows := add_row_numbers(["id"], 0)(r))[:1] + rows[:0:-1])
    rewrite_csv(SAMPLE, lambda r: [["id", "label"], *([index, 0] for index in range(100))])
    rows, _ = submit_toy()
    assert rows == [
        ["id", "label"],
        *([str(index), label] for index, (_, label) in enumerate(clean[1:])),
    ]


def test_a_shuffled_sample_keeps_each_id_with_its_image():
    clean, _ = submit_toy()
    rewrite_csv(SAMPLE, lambda r: r[:1] + r[:0:-1])
    assert submit_toy()[0] == clean[:1] + clean[:0:-1]


def test_labels_in_the_test_file_are_answers_and_never_features():
    clean, manifest = submit_toy()
    rewrite_csv(
        TEST, lambda r: [[c, *row] for c, row in zip(["label", *CLASSES[30:]], r, strict=True)]
    )
    SAMPLE.unlink()
    Path("data/answers.csv").unlink()
    rows, again = submit_toy()
    assert (rows, again.practice_score) == (clean, manifest.practice_score)


@pytest.mark.parametrize(
    "names", [["-1", "8", "10"], ["007", "08", "9"], ["None", "T-shirt, top", "ನಾಲ್ಕು"]]
)
def test_labels_round_trip(names):
    clean, _ = submit_toy()
    rewrite_csv(TRAIN, lambda r: [r[0], *([names[int(row[0])], *row[1:]] for row in r[1:])])
    assert submit_toy()[0][1:] == [[index, names[int(label)]] for index, label in clean[1:]]


@pytest.mark.parametrize(("order", "axes"), [("last", (0, 1, 2, 3)), ("first", (0, 3, 1, 2))])
def test_declared_shape_and_channel_order_are_used(root, order, axes):
    images = np.random.default_rng(0).integers(0, 200, (130, 4, 6, 3))
    write_data(root / "data", images.transpose(axes), CLASSES)
    Path("competition.toml").write_text(
        f'[data]\nheight = 4\nwidth = 6\nchannels = 3\nchannel_order = "{order}"'
    )
    assert np.array_equal(load_current_dataset().training.images, images[:30])


@given(
    seed=st.integers(0, 999),
    side=st.integers(2, 5),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    extras=st.lists(st.sampled_from(["blank rows", "title"]), unique=True),
)
def test_any_column_order_and_dialect_gives_the_same_arrays(seed, side, delimiter, quoting, extras):
    rng = np.random.default_rng(seed)
    images, labels = rng.integers(0, 127, (32, side, side)), np.arange(32) % 2
    with tempfile.TemporaryDirectory() as directory:
        write_data(Path(directory, "data"), images, labels, test_rows=8)
        Path(directory, "competition.toml").touch()
        for path in (Path(directory, TRAIN), Path(directory, TEST)):
            rewrite_csv(path, sort_columns(lambda name: rng.random()))
            for extra in extras:
                rewrite_csv(path, ANY_FILE[extra]["change"])
            rewrite_csv(path, delimiter=delimiter, quoting=quoting)
        dataset = load_dataset(Workspace.from_directory(Path(directory)).data_sources)
    assert np.array_equal(
        np.concatenate([dataset.training.images, dataset.test_images])[..., 0], images
    )
    assert np.array_equal(dataset.training.labels, labels[:24])


@pytest.mark.parametrize("settings", ["", "channels = 3", 'channels = 3\nchannel_order = "first"'])
@pytest.mark.parametrize("name", ["{0[0]}{1}", "{0}_{1}", "pixel{1}{0[0]}"])
def test_channel_names_determine_the_order_in_each_file(name, settings):
    images = np.random.default_rng(0).integers(0, 200, (130, 4, 4, 3))
    planes = dict(zip(["red", "green", "blue"], images.reshape(130, 16, 3).T, strict=True))
    for path, rows, order in [(TRAIN, slice(30), 1), (TEST, slice(30, None), -1)]:
        named = [
            (name.format(c, index), planes[c][index])
            for c in list(planes)[::order]
            for index in range(16)
        ]
        names, values = zip(("label", CLASSES), *named, strict=True)
        write_csv(path, names, *(value[rows] for value in values))
    Path("competition.toml").write_text(f"[data]\n{settings}")
    assert np.array_equal(
        np.concatenate(
            [load_current_dataset().training.images, load_current_dataset().test_images]
        ),
        images,
    )


def test_each_file_may_have_its_own_standard_range():
    rewrite_csv(TEST, IMAGE_FILES["0 to 1"])
    assert_clean(load_current_dataset())


def test_a_declared_range_is_used_and_clips():
    Path("competition.toml").write_text("[data]\npixel_range = [0, 85]")
    assert np.array_equal(load_current_dataset().test_images[..., 0], DIGITS[30:].clip(0, 85) * 3)


def test_zips_inside_kaggles_zip():
    with zipfile.ZipFile("data/all.zip", "w") as outer:
        for path in (TRAIN, TEST, SAMPLE):
            with outer.open(f"{path.name}.zip", "w") as file, zipfile.ZipFile(file, "w") as inner:
                inner.write(path, path.name)
            path.unlink()
    assert_clean(load_current_dataset())


def test_an_unused_corrupt_zip_is_ignored():
    SAMPLE.unlink()
    Path("data/holiday.zip").write_bytes(b"PK\x03\x04 truncated")
    assert_clean(load_current_dataset())


def test_a_huge_file_is_refused_before_it_is_read(monkeypatch):
    os.truncate(TRAIN, 5 * 2**30)
    monkeypatch.setattr("hashlib.file_digest", None)
    with pytest.raises(kd.UserError, match="holds more than the limit"):
        load_current_dataset()


def test_out_of_memory_names_the_file(kdigits, monkeypatch):
    monkeypatch.setattr("pyarrow.csv.read_csv", lambda *_: np.zeros(2**60, np.uint8))
    SAMPLE.unlink()
    status, _, errors = kdigits("check", "competition.toml")
    assert (status, f"Out of memory while reading {TRAIN}" in errors) == (1, True)
