from csv2wds.digests import digest, short_digest


def test_the_digests_that_states_and_caches_hold_never_change():
    value = [("größe", "int64"), 1.5, None]
    assert (digest(value), short_digest(value)) == ("127d2a274c693c31c892b7d9ee8923f1", "ce08f47419abbc6a")
