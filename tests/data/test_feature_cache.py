import multiprocessing

import numpy as np
import pytest

from cotea_core.data.dataset.feature_cache import FeatureCache
from cotea_core.errors import CoteaError

ROW_BYTES = 10_000


def row(value):
    return np.full(ROW_BYTES, value, np.uint8)


def test_rows_outlive_the_process_with_their_shape_and_dtype(tmp_path):
    stored = np.arange(6, dtype=np.float16).reshape(2, 3).T
    with FeatureCache(tmp_path, 2**20) as cache:
        cache.put({b"a": stored})
    with FeatureCache(tmp_path, 2**20) as cache:
        found = cache.get([b"a", b"b"])
    assert list(found) == [b"a"]
    np.testing.assert_array_equal(found[b"a"], stored, strict=True)


def test_the_least_recently_used_goes_first(tmp_path):
    with FeatureCache(tmp_path, int(2.5 * ROW_BYTES)) as cache:
        cache.put({b"a": row(1), b"b": row(2)})
        cache.get([b"a"])
    with FeatureCache(tmp_path, int(2.5 * ROW_BYTES)) as cache:
        cache.put({b"c": row(3), b"huge": np.zeros(3 * ROW_BYTES)})
        assert set(cache.get([b"a", b"b", b"c", b"huge"])) == {b"a", b"c"}


def test_a_lowered_cap_gives_disk_space_back(tmp_path):
    for rows_allowed, keys in ((200, range(100)), (10, [100])):
        with FeatureCache(tmp_path, rows_allowed * ROW_BYTES) as cache:
            cache.put({bytes([key]): row(key) for key in keys})
    assert (tmp_path / "trunk.sqlite").stat().st_size < 40 * ROW_BYTES


def test_a_damaged_cache_names_the_remedy(tmp_path):
    (tmp_path / "trunk.sqlite").write_bytes(b"damaged" * 100)
    with pytest.raises(CoteaError, match="Delete its file"):
        FeatureCache(tmp_path, 2**20)


def churn(folder, start):
    with FeatureCache(folder, 50 * ROW_BYTES) as cache:
        for first in range(start, 200, 10):
            keys = [bytes([value]) for value in range(first, first + 20)]
            cache.put({key: row(key[0]) for key in keys})
            assert all((found == key[0]).all() for key, found in cache.get(keys).items())


def test_processes_share_a_cache_that_stays_under_its_cap(tmp_path):
    context = multiprocessing.get_context("spawn")
    workers = [context.Process(target=churn, args=(tmp_path, start)) for start in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0, 0]
    with FeatureCache(tmp_path, 50 * ROW_BYTES) as cache:
        assert len(cache.get(bytes([value]) for value in range(256))) == 49
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 150 * ROW_BYTES
