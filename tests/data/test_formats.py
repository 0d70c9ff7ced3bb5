"""The readers' contract: the same images give the same trials and submission in every format."""

import gzip
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomlkit
from PIL import Image
from scipy.ndimage import gaussian_filter

import kaggle_digits as kd
from kaggle_digits.config.workspace import Workspace
from kaggle_digits.data.loading import load_dataset
from kaggle_digits.data.reading import base, files, image_decoding, image_files
from kaggle_digits.data.reading.columns import Columns
from tests.conftest import IMAGES, LABELS, write_csv, write_data, write_experiment

DIGITS, CLASSES, SPLIT = IMAGES[:160, ::2, ::2], LABELS[:160] % 3, 60
SETS = {"train": slice(SPLIT), "test": slice(SPLIT, None)}
BLOBS = gaussian_filter(np.random.default_rng(0).normal(size=(160, 8, 8, 3)), (0, 1.5, 1.5, 0))
COLOUR = (128 + 300 * BLOBS).clip(0, 255).astype(np.uint8)


def flatten_images(images):
    return images.reshape(len(images), -1)


def make_frame(images, labels):
    table = pd.DataFrame(flatten_images(images)).add_prefix("pixel")
    return table if labels is None else table.assign(label=labels)


def write_idx(path, values):
    head = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
    Path(path).write_bytes(gzip.compress(head + values.astype(np.uint8).tobytes()))


def save_images(role, images, directories=None, suffix="png"):
    for index, image in enumerate(images):
        path = Path(
            "data",
            role,
            "" if directories is None else str(directories[index]),
            f"{index + 1}.{suffix}",
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    (path.parent / ".DS_Store").write_bytes(b"junk")
    (path.parent / "Thumbs.db").write_bytes(b"junk")


# Each writes one role's file, and returns the settings that it needs. A test file has no labels.
def write_npy(role, images, labels):
    np.save(f"data/{role}.npy", images / 255)
    return labels is not None and (np.save("data/y.npy", labels) or {"train_labels": "data/y.npy"})


def write_npz(role, images, labels):
    known = {} if labels is None else {f"y_{role}": np.eye(3)[labels]}
    np.savez(f"data/{role}.npz", **{f"x_{role}": images, "x_val": images[:5], **known})


def write_idx_files(role, images, labels):
    write_idx(path := f"data/{role}-images-idx3-ubyte.gz", images)
    if labels is None:
        return {role: path}
    write_idx("data/labels.idx1-ubyte.gz", labels)
    return {role: path, "train_labels": "data/labels.idx1-ubyte.gz"}


def write_parquet(role, images, labels):
    make_frame(images, labels).to_parquet(f"data/{role}.parquet")


def write_parquet_lists(role, images, labels):
    make_frame(images[:, :0], labels).assign(image=flatten_images(images).tolist()).to_parquet(
        f"data/{role}.parquet"
    )


def write_packed_csv(role, images, labels):
    cells = [" ".join(map(str, row)) for row in flatten_images(images)]
    table = pd.DataFrame({} if labels is None else {"emotion": labels, "Usage": "Training"})
    table.assign(pixels=cells).to_csv(f"data/{role}.csv", index=False)


def make_headerless_writer(order, delimiter):
    def write(role, images, labels):
        parts = [flatten_images(images), *([] if labels is None or not order else [labels])][
            :: order or 1
        ]
        np.savetxt(f"data/{role}.csv", np.column_stack(parts), "%3d", delimiter)
        if labels is not None and not order:
            np.savetxt("data/labels.txt", labels, "%d")
            return {"train_labels": "data/labels.txt"}
        return None

    return write


def write_class_directories(role, images, labels):
    save_images(role, images, labels)


def write_label_table(role, images, labels):
    save_images(role, images, suffix="bmp")
    if labels is None:
        return None
    write_csv(
        "data/list.csv",
        ["filename", "breed"],
        [f"train/{index + 1}.bmp" for index in range(SPLIT)],
        labels,
    )
    return {"train_labels": "data/list.csv"}


def write_zip(role, images, labels):
    save_images(role, images, labels)
    with zipfile.ZipFile("data/all.zip", "a") as archive:
        for path in Path("data", role).rglob("*"):
            archive.write(path)
            archive.writestr(f"__MACOSX/{path.parent}/._{path.name}", "junk")
    shutil.rmtree(f"data/{role}")
    return {role: "data/all.zip"}


FORMATS = {
    **{
        writer.__name__: writer
        for writer in (
            write_npy,
            write_npz,
            write_idx_files,
            write_parquet,
            write_parquet_lists,
            write_packed_csv,
            write_class_directories,
            write_label_table,
            write_zip,
        )
    },
    "label first": make_headerless_writer(-1, ","),
    "label last, tabs": make_headerless_writer(1, "\t"),
    "label apart, spaces": make_headerless_writer(0, " "),
}


@pytest.fixture
def save_competition(root):
    def save(train, test=write_npz, images=DIGITS, **settings):
        write_data(root / "data", images, CLASSES)
        for (role, rows), write in zip(SETS.items(), (train, test), strict=True):
            Path(f"data/{role}.csv").unlink()
            settings |= write(role, images[rows], CLASSES[rows] if role == "train" else None) or {}
        Path("competition.toml").write_text(tomlkit.dumps({"data": settings}))

    return save


def load_current_dataset():
    return load_dataset(Workspace.find_enclosing().data_sources)


def compute_fingerprint():
    dataset = load_current_dataset()
    return (
        dataset.training.data_hash,
        dataset.test_images.tobytes(),
        dataset.template.ids.tolist(),
    )


@pytest.mark.parametrize("images", [DIGITS, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_data_alone_and_beside_another(
    root, save_competition, name, images
):
    write_data(root / "data", images, CLASSES)
    expected = compute_fingerprint()
    assert np.array_equal(
        flatten_images(load_current_dataset().test_images), flatten_images(images[SPLIT:])
    )
    for pair in [
        (FORMATS[name], FORMATS[name]),
        (FORMATS[name], write_npz),
        (write_npz, FORMATS[name]),
    ]:
        shutil.rmtree("data")
        save_competition(*pair, images)
        # The second is from the cache.
        assert compute_fingerprint() == compute_fingerprint() == expected


def test_every_format_gives_the_same_trial_and_submission(root, save_competition):
    results = set()
    for write in FORMATS.values():
        for generated in ("data", ".kdigits"):
            shutil.rmtree(generated, ignore_errors=True)
        save_competition(write, write)
        [search] = kd.tune(write_experiment())
        results.add((repr(search.trials[0].scores), kd.submit().manifest.sha256))
    assert len(results) == 1


def test_the_channel_order_of_flat_colour_rows_is_inferred_from_smoothness(root):
    write_data(root / "data", COLOUR.transpose(0, 3, 1, 2), CLASSES)
    assert np.array_equal(load_current_dataset().test_images, COLOUR[SPLIT:])
    write_data(root / "data", np.random.default_rng(0).integers(0, 256, (160, 3072)), CLASSES)
    with pytest.raises(kd.UserError, match=r"3,072 columns make 32x32x3 images.*channel_order"):
        load_current_dataset()


def test_images_of_mixed_sizes_modes_and_orientations_decode_identically(save_competition):
    save_competition(write_class_directories, write_class_directories)
    make_image, exif = lambda index: Image.fromarray(DIGITS[SPLIT + index - 1]), Image.Exif()
    exif[0x0112] = 6
    make_image(1).rotate(90).save("data/test/1.png", exif=exif)
    make_image(2).convert("RGBA").save("data/test/2.png")
    make_image(3).convert("P").save("data/test/3.png")
    Image.fromarray(DIGITS[SPLIT + 3].astype(np.uint16) * 257).save("data/test/4.png")
    make_image(5).resize((42, 56), Image.Resampling.NEAREST).save("data/test/5.png")
    test = load_current_dataset().test_images[..., 0]
    assert np.array_equal(test[:4], DIGITS[SPLIT : SPLIT + 4])
    assert np.corrcoef(test[4].ravel(), DIGITS[SPLIT + 4].ravel())[0, 1] > 0.95


@pytest.mark.parametrize("write", [write_class_directories, write_npz])
def test_height_and_width_resize(save_competition, write):
    save_competition(write, write, height=7, width=10)
    assert (
        load_current_dataset().training.images.shape[1:]
        == load_current_dataset().test_images.shape[1:]
        == (7, 10, 1)
    )


def append_text(path, text):
    Path(path).write_text(Path(path).read_text() + text)


@pytest.mark.parametrize(
    ("write", "corrupt", "message"),
    [
        (
            write_label_table,
            lambda: Path("data/train/7.bmp").write_text("x"),
            "train/7.bmp cannot be read",
        ),
        (
            write_label_table,
            lambda: Path("data/train/7.bmp").unlink(),
            "line 8, column 1 (filename): data/train has no image train/7.bmp",
        ),
        (
            write_label_table,
            lambda: shutil.copy("data/train/7.bmp", "data/train/x.bmp"),
            "no label for x.bmp",
        ),
        (
            write_class_directories,
            lambda: Image.new("L", (9, 9)).save("data/train/x.png"),
            "x.png has no label",
        ),
        (write_npy, lambda: np.save("data/y.npy", CLASSES[:59]), "it has 59 labels, but"),
        (
            write_npy,
            lambda: np.save("data/y.npy", CLASSES.astype(object)),
            "only a pickle can store",
        ),
        (
            write_npz,
            lambda: np.savez("data/train.npz", a=DIGITS, b=DIGITS),
            'train = "data/file.npz/a"',
        ),
        (write_npz, lambda: np.savez("data/train.npz", DIGITS), "name it as train_labels"),
        (
            write_idx_files,
            lambda: Path("data/labels.idx1-ubyte.gz").write_bytes(
                gzip.compress(b"\0\0\x08\x01\0\0\0\x09a")
            ),
            "truncated",
        ),
        (write_parquet, lambda: Path("data/train.parquet").write_text("x"), "is not Parquet"),
        (
            write_packed_csv,
            lambda: append_text("data/train.csv", "1,Training,1 2 3\n"),
            "line 62, column 3 (pixels): there are 3 pixels",
        ),
    ],
)
def test_invalid_data_is_reported_before_any_training(
    save_competition, kdigits, write, corrupt, message
):
    save_competition(write)
    corrupt()
    status, _, errors = kdigits("tune", write_experiment())
    assert (status, message in errors) == (2, True), errors


def test_an_ambiguous_label_column_is_refused(save_competition):
    images = DIGITS.copy()
    images[:, -1, -1] = np.arange(160) % 2
    save_competition(FORMATS["label first"], images=images)
    with pytest.raises(kd.UserError, match='Set label_column to "first" or "last"'):
        load_current_dataset()
    Path("competition.toml").write_text('[data]\nlabel_column = "first"')
    assert np.array_equal(load_current_dataset().training.labels, CLASSES[:SPLIT])


@pytest.mark.parametrize(
    ("write", "module", "limit"),
    [
        (write_class_directories, files, "MAX_FILES"),
        (write_zip, files, "MAX_FILES"),
        (write_class_directories, image_decoding, "MAX_FILE_PIXELS"),
        *(
            (writer, base, "MAX_PIXELS")
            for writer in (
                write_class_directories,
                write_npy,
                write_npz,
                write_idx_files,
                write_parquet,
            )
        ),
    ],
)
def test_limits_are_refused_before_anything_is_decoded(
    save_competition, monkeypatch, write, module, limit
):
    save_competition(write)
    monkeypatch.setattr(module, limit, 50)
    monkeypatch.setattr(image_files, "convert_to_array", None)
    with pytest.raises(kd.UserError, match="limit of 50"):
        load_current_dataset()


def test_tuning_needs_no_test_file_and_its_trials_stay_valid_when_one_is_added(root):
    Path("data/test.csv").rename("later.csv")
    kd.tune(write_experiment())
    with pytest.raises(kd.UserError, match=r"test.csv is missing"):
        kd.submit()
    Path("later.csv").rename("data/test.csv")
    assert kd.submit().manifest.practice_score > 0.6


@pytest.mark.parametrize("apart", [False, True])
def test_rows_of_one_group_share_a_fold_and_folds_stay_stratified(root, apart):
    groups = np.random.default_rng(0).integers(0, 60, 400)
    table = make_frame(IMAGES[:400], LABELS[:400] % 3).assign(writer=groups)
    table.drop(columns=["writer"] * apart).to_csv("data/train.csv", index=False)
    table[["writer", "label"]].to_csv("data/more.csv", index=False)
    settings = (
        '[folds]\ngroup_column = "writer"\n' + '[data]\ntrain_labels = "data/more.csv"' * apart
    )
    Path("competition.toml").write_text(settings)
    table["fold"] = load_current_dataset().training.folds
    assert table.groupby("writer").fold.nunique().max() == 1
    counts = pd.crosstab(table.fold, table.label)
    assert abs(counts / counts.mean() - 1).max(axis=None) < 0.15


@pytest.mark.parametrize("key", ["index", "name"])
def test_a_shuffled_label_table_is_matched_by_id(save_competition, key):
    save_competition(write_label_table if key == "index" else write_parquet)
    listed = pd.DataFrame({key: np.arange(SPLIT) + 1, "label": CLASSES[:SPLIT]})
    if key == "name":
        make_frame(DIGITS[:SPLIT], None).assign(name=listed.name).to_parquet("data/train.parquet")
    listed[::-1].to_csv("data/list.csv", index=False)
    Path("competition.toml").write_text('[data]\ntrain_labels = "data/list.csv"')
    order = slice(None, None, -1 if key == "index" else 1)
    training = load_current_dataset().training
    assert np.array_equal(training.images[..., 0], DIGITS[:SPLIT][order])
    assert np.array_equal(training.labels, CLASSES[:SPLIT][order])


def test_a_camel_case_sample_name_and_classes_named_train_or_x_are_supported(save_competition):
    save_competition(
        lambda role, x, y: save_images(role, x, np.array(["W", "X", "train"])[y]),
        write_class_directories,
    )
    Path("data/sample_submission.csv").unlink()
    write_csv(
        "data/sampleSubmission.csv", ["id", "W", "X", "train"], np.arange(1, 101), *[[0] * 100] * 3
    )
    Path("competition.toml").write_text('metric = "log_loss"')
    assert (load_current_dataset().template.header, load_current_dataset().template.ids[0]) == (
        ["id", "W", "X", "train"],
        "1",
    )


def test_labels_in_a_default_pandas_csv_are_read(save_competition):
    save_competition(write_npy)
    pd.DataFrame(CLASSES[:SPLIT]).to_csv("data/y.csv", index=False)
    Path("competition.toml").write_text('[data]\ntrain_labels = "data/y.csv"')
    assert np.array_equal(load_current_dataset().training.labels, CLASSES[:SPLIT])


def test_encoding_does_not_depend_on_the_batch_or_the_container(save_competition):
    save_competition(write_npz, write_class_directories, COLOUR, pixel_range=[-1, 1])
    np.savez("data/train.npz", x=COLOUR[:SPLIT] / 127.5 - 1, y=CLASSES[:SPLIT])
    assert np.array_equal(load_current_dataset().test_images, COLOUR[SPLIT:])
    Path("competition.toml").write_text("")
    encoding = load_current_dataset().training.encoding
    bright = COLOUR[0] // 2 + 128
    dim = COLOUR[1] // 6
    for batch in (np.array([bright]), np.array([bright, dim])):
        rows = base.RawData(batch / 127.5 - 1, Columns("array"))
        assert np.array_equal(encoding.encode_test_file(rows), batch)
    with pytest.raises(kd.UserError, match=r"the images are \(64, 1, 3\)"):
        encoding.encode_test_file(base.RawData(np.zeros((5, 64, 1, 3)), Columns("array")))


def test_multiline_cells_and_decomposed_unicode_names_are_read(save_competition):
    save_competition(write_label_table)
    Path("data/train/1.bmp").rename("data/train/e\u0301.bmp")
    listed = pd.read_csv("data/list.csv").rename(columns={"breed": "label"}).assign(note="a\nb")
    listed.replace("train/1.bmp", "\xe9.bmp").to_csv("data/list.csv", index=False)
    assert np.array_equal(load_current_dataset().training.images[..., 0], DIGITS[:SPLIT])
