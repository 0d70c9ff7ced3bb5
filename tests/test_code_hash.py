import pytest

from kaggle_digits.code_hash import hash_source

SOURCE = '''"""A module."""
def scale(x):
    """Double it."""
    text = "# kept"
    if x:
        x = max(x, 1)  # a comment
    return 2 * x
'''


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("A module.", "Two\nlines.", True),
        ('    """Double it."""\n', "", True),
        ("  # a comment", "\n\n# another", True),
        ("max(x, 1)", "max(\n  x, 1\n)", True),
        ("2 * x", "3 * x", False),
        ("# kept", "# changed", False),
        ("    return", "        return", False),
    ],
)
def test_only_a_change_of_code_changes_the_hash(old, new, is_same):
    assert old in SOURCE
    assert (hash_source(SOURCE.replace(old, new)) == hash_source(SOURCE)) == is_same
