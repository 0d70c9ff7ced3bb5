import tomllib
from pathlib import Path

import pytest

import kaggle_digits as kd
from kaggle_digits.config import experiment as module
from tests.conftest import ROOT, write_experiment

BUNDLED = sorted(ROOT.glob("experiments/**/*.toml"))


@pytest.mark.parametrize("file", BUNDLED, ids=lambda file: file.stem)
def test_bundled_experiments_are_valid_and_start_from_the_defaults(root, file):
    loaded = kd.check(file.relative_to(ROOT))
    assert loaded.build_defaults or loaded.build_config(
        loaded.get_default_params()
    ) == loaded.build_config({})


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"model": "cnm"}, 'model: there is no model "cnm". Did you mean "cnn"?'),
        ({"top": 'augment = "standrad"'}, 'no set "standrad". Did you mean "standard"?'),
        ({"top": 'agument = "light"'}, 'agument: there is no such key. Did you mean "augment"?'),
        ({"params": "epochs = "}, "line 4, column 10"),
        (
            {"params": 'epochs = "8"'},
            "params.epochs: should be a valid integer, found '8'. Remove the quotes.",
        ),
        ({"params": "epochs = true"}, "params.epochs: should be a valid integer"),
        ({"params": "dropout = nan"}, "params.dropout: should be a finite number"),
        ({"params": "filters = [8, 0]"}, "params.filters: should be greater than or equal to 1"),
        ({"params": "dense_units = 64"}, "params.dense_units: it has no effect on the shallow"),
        ({"params": "tta = 2"}, "params.tta: it has no effect without a random augmentation set"),
        ({"params": "epochs = 2", "search": "epochs = [1, 3]"}, "it is in [params] too"),
        (
            {"search": "dropout = { low = 0.4, high = 0.1 }"},
            "low (0.4) is above high (0.1). Swap them.",
        ),
        (
            {"search": "dropout = { low = 0.1, high = 1.5 }"},
            "search.dropout: should be less than 1",
        ),
        ({"search": "dropout = { low = 0.1, hihg = 0.5 }"}, 'Did you mean "high"?'),
        ({"search": "dropout = { low = 0, high = 0.5, step = 0.2 }"}, "never land on high"),
        ({"search": "dropout = 0.2"}, "is not a list of choices or a range"),
        ({"search": "dropout = [0.2, 0.2]"}, "listed twice"),
        ({"search": "dropout = []"}, "is not a list of choices"),
        ({"search": "epochs = { low = 1.5, high = 4 }"}, "should be a valid integer"),
        ({"top": 'augment = "light"', "search": 'augment = ["none"]'}, "leaves this set out"),
        ({"top": 'augment = "tutorial"', "params": "zoom = 0.1"}, "takes no other key"),
        ({"tune": "trails = 3"}, 'tune.trails: there is no such key. Did you mean "trials"?'),
        ({"tune": "folds = 6"}, "tune.folds: 6 exceeds folds.count = 5"),
        ({"tune": 'algorithm = "hyperband"'}, 'optuna has no algorithm "hyperband"'),
        (
            {"tune": 'algorithm = "grid"', "search": "dropout = { low = 0, high = 0.5 }"},
            "a grid needs",
        ),
        (
            {"model": "svm", "tune": 'tuner = "keras-tuner"\nalgorithm = "hyperband"'},
            "hyperband needs epochs",
        ),
        ({"model": "svm", "tune": "prune = true"}, "svm has no epochs to prune"),
        ({"model": "svm", "params": "pca_components = 600"}, "exceeds the 588 features"),
        ({"model": "svm", "params": "gamma = 1\ngamma_scale = 1"}, "no effect when gamma is set"),
        ({"model": "svm", "params": "augment_copies = 101"}, "less than or equal to 100"),
    ],
)
def test_a_validation_error_names_the_file_key_and_remedy(root, kdigits, parts, message):
    status, _, errors = kdigits("tune", write_experiment("bad", **{"model": "cnn"} | parts))
    assert status == 2
    assert errors.startswith("bad.toml")
    assert message in errors
    assert not (root / ".kdigits/trials.db").exists()


def test_all_problems_are_reported_at_once(root, kdigits):
    search = "dropuot = [0.1]\nlearning_rate = { low = 0, high = 1, log = true }"
    assert kdigits("check", write_experiment("cnn", "cnn", search=search))[2] == (
        "cnn.toml has 2 problems\n"
        '  search.dropuot: cnn has no such parameter. Did you mean "dropout"?\n'
        "  search.learning_rate: a log range needs low above 0, found 0.\n"
    )


@pytest.mark.parametrize("path", ["data\\train.csv", "C:\\Users\\me\\train.csv", "data\\set.csv"])
def test_a_backslash_in_a_path_gives_an_error_that_suggests_forward_slashes(root, path):
    Path("competition.toml").write_text(f'[data]\ntrain = "{path}"\n')
    with pytest.raises(kd.UserError, match=r"(?s)competition.toml.*forward slashes"):
        kd.leaderboard()


def test_a_windows_path_in_single_quotes_works(root):
    Path("competition.toml").write_text("[data]\ntrain = 'data\\train.csv'\n")
    assert kd.check("competition.toml").class_counts.sum() == 400


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_toml_with_a_bom_utf16_or_crlf_is_read(root, encoding):
    Path("e.toml").write_text('model = "knn" # é\n[params]\nk = 2\n', encoding, newline="\r\n")
    assert kd.check("e.toml").fixed_params == {"k": 2}


def test_too_many_augmented_pixels_are_refused_before_training(root, monkeypatch):
    monkeypatch.setattr(module, "MAX_AUGMENTED_PIXELS", 1_000_000)
    with pytest.raises(kd.UserError, match="7 copies of 400 rows exceed the limit"):
        kd.tune(write_experiment(model="knn", top='augment = "tutorial"'))


def test_the_set_and_its_strengths_can_be_searched(root):
    search = 'augment = ["light", "standard"]\nrotate_degrees = { low = 0, high = 20 }'
    loaded = kd.check(write_experiment(model="cnn", search=search))
    assert loaded.get_default_params() == {"augment": "light", "rotate_degrees": 6}
    augmentation = loaded.build_config({"augment": "standard", "rotate_degrees": 3.0}).augmentation
    assert (augmentation.rotate_degrees, augmentation.shift_pixels) == (3, 2)


def test_the_first_trial_is_the_defaults_clamped_to_the_space(root):
    search = "C = [1, 8, 100]\npca_components = { low = 10, high = 50 }\n"
    search += "gamma = { low = 0.01, high = 1, log = true }"
    first = kd.check(write_experiment(model="svm", search=search)).get_default_params()
    assert first == {"C": 8, "pca_components": 50, "gamma": pytest.approx(0.1)}


def test_check_prints_an_equivalent_experiment(root, kdigits):
    status, printed, _ = kdigits("check", "experiments/cnn.toml")
    assert (status, tomllib.loads(printed)["params"]["batch_size"]) == (0, 128)
    assert "filters = [[32, 64, 96], [48, 96, 128]," in printed
    Path("again.toml").write_text(printed)
    again, original = kd.check("again.toml"), kd.check("experiments/cnn.toml")
    assert (again.space, again.build_config({})) == (original.space, original.build_config({}))


@pytest.mark.parametrize(
    ("model", "name", "low", "high", "chosen", "end"),
    [
        ("cnn", "dropout", 0.0, 0.3, 0.005, None),
        ("cnn", "dropout", 0.1, 0.3, 0.105, "low"),
        ("cnn", "dropout", 0.0, 0.3, 0.15, None),
        ("cnn", "dropout", 0.0, 0.3, 0.3, "high"),
        ("cnn", "rotate_degrees", 0, 180, 180, None),
        ("knn", "k", 1, 15, 1, None),
        ("knn", "k", 2, 15, 2, "low"),
    ],
)
def test_a_boundary_is_reported_only_if_the_range_can_be_extended(
    root, model, name, low, high, chosen, end
):
    file = write_experiment(model=model, search=f"{name} = {{ low = {low}, high = {high} }}")
    assert kd.check(file).find_boundary_params({name: chosen}).get(name) == end


def test_names_are_accepted_in_any_letter_case(root):
    text = """model = "svm"\naugment = "light"\n[params]\nfeatures = "pixels"
        [search]\nC = { low = 1, high = 9 }\n[tune]\ntuner = "optuna"\nalgorithm = "random"
        """
    keys = set()
    for variant in (text, text.upper(), text.lower(), text.title()):
        Path("e.toml").write_text(variant)
        keys.add(kd.check("e.toml").compute_revision_key())
    assert len(keys) == 1
    kd.tune(write_experiment())
    assert kd.show("TOY-1").trial.id == kd.submit("Top1").manifest.members[0].id


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"params": "lr = 0.1"}, 'Did you mean "learning_rate"?'),
        ({"search": "filters = [32, 64]"}, "a list of lists, such as [[32, 64]]"),
    ],
)
def test_common_typos_get_a_suggestion(root, kdigits, parts, message):
    assert message in kdigits("check", write_experiment(model="cnn", **parts))[2]


def test_an_unknown_key_lists_only_the_keys_of_its_table(root, kdigits):
    Path("competition.toml").write_text(
        'positive_class = "a"\n[data]\nqqq = 1\n[augment.a]\nqqq = 1'
    )
    problems = dict(
        line.strip().split(": ", 1)
        for line in kdigits("check", "competition.toml")[2].splitlines()[1:]
    )
    assert (problems["data.qqq"].count("height"), "zoom" in problems["data.qqq"]) == (1, False)
    assert (problems["augment.a.qqq"].count("zoom"), "height" in problems["augment.a.qqq"]) == (
        1,
        False,
    )
    assert "under [data]" in problems["positive_class"]
