import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nvm_staging.policy import hostlist
from nvm_staging.policy.units import format_size, parse_duration, parse_rate, parse_size

seeded = settings(derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("0", 0),
        ("4096", 4096),
        ("1G", 2**30),
        ("1GiB", 2**30),
        ("1GB", 10**9),
        (" 512 m ", 512 * 2**20),
        (".5k", 512),
        ("3.5T", 7 * 2**39),
        ("3.5TB", 3_500_000_000_000),
        ("9007199.254740993GB", 2**53 + 1),
    ],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "G", "-1G", "1,5G", "1e9", "1GG", "0.5", "9999999P", "1G/s"])
def test_what_is_not_a_size(text):
    with pytest.raises(ValueError, match="like 512M"):
        parse_size(text)


def test_rates_and_durations():
    assert parse_rate("50MB/s") == parse_rate("50MB") == 50_000_000
    assert parse_rate("1G/s") == 2**30
    assert [parse_duration(text) for text in ("90", "90s", "1.5m", "1h")] == [90, 90, 90, 3600]


@seeded
@given(st.integers(0, 2**60))
def test_a_printed_size_reads_back_nearly_the_same(size):
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.05)


def test_host_lists():
    assert hostlist.expand("n[09-11], gpu1") == ("gpu1", "n09", "n10", "n11")
    assert hostlist.expand("r[1-2]n[1,3]") == ("r1n1", "r1n3", "r2n1", "r2n3")


@pytest.mark.parametrize(
    "text", ["", "n[1-", "n[3-1]", "@group", "*", "a!b", "n[1-999999999]", "a[1-999]b[1-999]"]
)
def test_what_is_not_a_host_list(text):
    with pytest.raises(ValueError, match="host"):
        hostlist.expand(text)
