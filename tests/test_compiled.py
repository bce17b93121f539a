from dpcli.runtime.compiled import compiled


def test_a_loop_still_compiles_where_it_cannot_be_cached():
    # With no source file, numba finds no place for a cache, as under a read-only home.
    double = compiled()(eval("lambda x: 2 * x"))
    assert double(21) == 42 and double.signatures
