import numba
import pytest

from dpcli.runtime.compiled import compiled


def double(x):
    return 2 * x


def test_a_loop_still_compiles_where_it_cannot_be_cached():
    # With no source file, numba finds no place for a cache, as under a read-only home.
    loop = compiled()(eval("lambda x: 2 * x"))
    assert loop(21) == 42 and loop.signatures


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_an_emptied_cache_file_is_made_again(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    compiled()(double)(21)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(b"")
    assert compiled()(double)(21) == 42
    loop = compiled()(double)
    assert loop(21) == 42 and loop.stats.cache_hits
