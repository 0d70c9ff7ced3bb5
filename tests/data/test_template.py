import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kaggle_digits.data.labels.submission_check import find_submission_problems
from kaggle_digits.data.labels.template import SubmissionTemplate, read_answers
from kaggle_digits.data.reading.files import DataFile

ROWS = [f"{n},{n % 10}" for n in range(1, 101)]
HEADER = "ImageId,Label"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([f",{HEADER}", *(f"{n},{row}" for n, row in enumerate(ROWS))], "an index column"),
        (["id,label", *ROWS], "It must be 'ImageId,Label'"),
        ([HEADER, *(f"{n},3" for n in range(100))], "the ids start at 0. They must start at 1"),
        ([HEADER, *(f"{row}.0" for row in ROWS)], "decimals (1.0 on line 2)"),
        (
            [HEADER, *ROWS[:-1], "100,cat"],
            "unknown labels, which the training data lacks: 'cat' on line 101",
        ),
        ([HEADER, *ROWS[2:]], "missing rows: id 1, 2."),
        ([HEADER, *ROWS, ROWS[4]], "repeated rows: id 5."),
        ([HEADER, *ROWS, "500,1"], "not in the test set: id 500"),
        ([HEADER, *ROWS, "1,2,3"], "see line 102"),
        ([HEADER], "no rows"),
        ([], "empty"),
    ],
)
def test_check_reports_each_kind_of_invalid_submission(root, kdigits, lines, message):
    Path("mine.csv").write_text("\n".join(lines))
    status, _, errors = kdigits("check", "mine.csv")
    assert status == 2
    assert message in errors
    assert len(errors.splitlines()) == 2


def test_check_accepts_a_valid_submission_in_any_row_order(root, kdigits):
    Path("mine.csv").write_text("\r\n".join([HEADER, *ROWS[::-1]]))
    assert kdigits("check", "mine.csv")[:2] == (0, "mine.csv is valid.\n")


words = st.text('ab7,;"é数 =', min_size=1).map("x{}x".format)


@given(st.dictionaries(words, words, min_size=1), st.booleans())
def test_a_written_submission_validates_and_round_trips(answers, id_first):
    ids, labels = np.array(list(answers)), np.array(list(answers.values()))
    template = SubmissionTemplate("id", "label", ids, id_first)
    (classes, numbers) = np.unique(labels, return_inverse=True)
    content = template.to_csv(np.eye(len(classes))[numbers], classes)
    assert find_submission_problems(content.decode(), template, labels.tolist()) == []
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "s.csv").write_bytes(content)
        assert (
            read_answers(DataFile(Path(directory, "s.csv")), template).tolist() == labels.tolist()
        )
