"""Every kind of view keeps the promises, and gives the samples that pandas does."""

from collections import Counter

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import csv2wds
from csv2wds import Dataset, Error, Loader
from tests.support.promises import loaders, run, seen, state_of

pytestmark = [
    pytest.mark.usefixtures("_small_buffers"),
    pytest.mark.filterwarnings("ignore:.* leaves out", "ignore:.* empty last batch"),
]

COLUMNS = ["id", "name"]
FILTERS = {
    "label != 1": lambda rows: rows.label != 1,
    "id >= 230": lambda rows: rows.id >= 230,
    "kind in (rare, some)": lambda rows: rows.kind != "most",
    "gappy not in (1, 2.5, 3)": lambda rows: rows.gappy.notna() & ~rows.gappy.isin([1, 3]),
    "gappy is not missing": lambda rows: rows.gappy.notna(),
}
NARROWINGS = [*FILTERS, "sample", "sample by", "train", "val", "train by"]
WINDOWS = st.tuples(
    st.sampled_from([1, 2, 5, 40]), st.sampled_from([1, 1, 3, 50]), st.sampled_from([None, "key", "user"])
)
JOBS = st.fixed_dictionaries({"ranks": st.integers(1, 4), "batch_size": st.sampled_from([3, 16, 50])})


def narrow(view, rows, step):
    """pandas cannot say which rows a draw keeps, so those are taken from the view. Other tests check the draws."""
    if step in FILTERS:
        return view.filter(step), rows[FILTERS[step](rows)]
    by = "user" if step.endswith("by") else None
    view = view.sample(0.6, by=by) if step.startswith("sample") else view.fold(1, of=3, by=by)[step == "val"]
    kept = rows[rows.id.isin(view.to_arrow(["id"])["id"].to_pylist())]
    assert len(kept) == len(view)
    return view, kept


def in_samples(view, rows, kind):
    if kind == "rows":
        return view, rows.id.tolist()
    if kind == "groups":
        return view.groups("user"), [tuple(group.id) for _, group in rows.groupby("user", sort=False)]
    length, stride, by = kind
    keys = [group.id.tolist() for _, group in rows.groupby(by, sort=False)] if by else [rows.id.tolist()]
    windows = [tuple(ids[at : at + length]) for ids in keys for at in range(0, len(ids) - length + 1, stride)]
    return view.windows(length, stride=stride, by=by), windows


@pytest.mark.parametrize("kinds", [st.just("rows"), WINDOWS, st.just("groups")], ids=["rows", "windows", "groups"])
@settings(max_examples=20, phases=[Phase.generate])
@given(data=st.data())
def test_every_sample_is_seen_once_through_resumes_on_other_ranks(stored, frame, kinds, data):
    block_rows, layout = data.draw(st.sampled_from([(11, "blocks"), (37, "blocks"), (37, "rows"), (250, "blocks")]))
    view, rows = stored(block_rows, layout), frame
    if data.draw(st.booleans(), label="joined"):
        view = Dataset([stored(block_rows, layout, stop=321), stored(start=321)])
    for step in data.draw(st.lists(st.sampled_from(NARROWINGS), max_size=3)):
        view, rows = narrow(view, rows, step)
    view, expected = in_samples(view, rows, data.draw(kinds))
    assert len(view) == len(expected)
    if not expected:
        with pytest.raises(Error, match="is empty"):
            Loader(view, 1)
        return
    read = view.take([-1, 0, len(view) // 2], ["id"])["id"].to_pylist() + view.to_arrow(["id"])["id"].to_pylist()
    wanted = [expected[-1], expected[0], expected[len(view) // 2], *expected]
    assert [tuple(each) if isinstance(each, list) else each for each in read] == wanted

    options = {"columns": COLUMNS, "shuffle": data.draw(st.booleans()), "pad_last": data.draw(st.booleans())}
    runs, state = [], None
    for share in (0.3, 0.5, 1):
        job = loaders(view, state=state, **data.draw(JOBS), **options)
        runs.append(run(job, int(job[0].steps_left * share)))
        state = state_of(job)
    assert seen(*runs) == Counter(expected)
    assert state["epoch"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["rows", (5, 1, "key"), "groups"])
def test_workers_give_every_sample_once_and_resume_without_workers(stored, frame, kind):
    view, expected = in_samples(*narrow(stored(11), frame, "label != 1"), kind)
    job = loaders(view, 2, batch_size=4, columns=COLUMNS, num_workers=2)
    before = run(job, 3)
    assert seen(before, run(loaders(view, 3, state_of(job), batch_size=5, columns=COLUMNS))) == Counter(expected)


@pytest.mark.parametrize("kind", ["rows", (5, 2, "key"), "groups"])
def test_a_resume_with_the_same_settings_gives_the_same_batches(stored, frame, kind):
    view, _ = in_samples(*narrow(stored(11), frame, "train"), kind)
    (whole,), job = (
        run(loaders(view, 1, batch_size=4, columns=COLUMNS)),
        loaders(view, 1, batch_size=4, columns=COLUMNS),
    )
    run(job, 2)
    assert run(loaders(view, 1, state_of(job), batch_size=4, columns=COLUMNS)) == [whole[2:]]


@pytest.mark.parametrize("kind", ["rows", (5, 2, "key"), "groups"])
def test_a_mix_and_resampling_draw_only_the_views_samples(stored, frame, kind):
    (one, ones), (other, others) = (in_samples(*narrow(stored(), frame, step), kind) for step in ("train by", "val"))
    mixed = seen(run(loaders({one: 1, other: 1}, 2, batch_size=40, steps_per_epoch=12, columns=COLUMNS)))
    assert set(mixed) == {*ones, *others}
    drawn = seen(run(loaders(one, 2, batch_size=9, resample=True, steps_per_epoch=12, columns=COLUMNS)))
    assert set(drawn) <= set(ones) and drawn.total() == 2 * 9 * 12


@settings(max_examples=12)
@given(
    block_rows=st.sampled_from([11, 250]),
    shares=st.sampled_from([None, {"most": 3, "some": 1, "rare": 0.5}, {"most": 1, "some": 1, "rare": 0}]),
    step=st.sampled_from(["label != 1", "train", "id >= 230"]),
    jobs=st.tuples(JOBS, JOBS),
    shuffle=st.booleans(),
)
def test_a_balanced_pass_has_the_shares_and_no_row_twice(stored, frame, block_rows, shares, step, jobs, shuffle):
    view, rows = narrow(Dataset([stored(block_rows, stop=321), stored(start=321)]), frame, step)
    options = {"columns": COLUMNS, "shuffle": shuffle, "balance": ("kind", shares) if shares else "kind"}
    job = loaders(view, **jobs[0], **options)
    before = run(job, len(job[0]) // 2)
    job = loaders(view, state=state_of(job), **jobs[1], **options)
    first, second = seen(before, run(job)), seen(run(job))
    sizes, shares = rows.kind.value_counts(), shares or dict.fromkeys(rows.kind, 1)
    scale = min(sizes[kind] / share for kind, share in shares.items() if share)
    for drawn in (first, second):
        assert max(drawn.values()) == 1
        assert Counter(rows.kind[list(drawn)]) == {kind: round(scale * n) for kind, n in shares.items() if n}
    assert first != second


def test_balance_draws_every_row_of_a_common_class_in_time(stored):
    (loader,) = loaders(stored(11).filter("id < 90"), 1, batch_size=64, columns=["id"], balance="kind")
    assert len(seen(*(run([loader]) for _ in range(110)))) == 90


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize("kind", ["rows", "balance", (5, 1, "key"), (5, 1, None), "groups"])
def test_after_an_append_a_running_pass_ends_on_its_old_samples(stored, frame, tmp_path, kind, joined):
    cut = next(row for row in range(200, 300) if frame.key[row - 8] == frame.key[row + 8])  # inside a key
    options = {
        "batch_size": 2 - (kind == "groups"),
        "columns": COLUMNS,
        "balance": "kind" if kind == "balance" else None,
    }

    def opened():
        view = Dataset([stored(stop=100), tmp_path] if joined else tmp_path).filter("label != 1").fold(0, of=4)[0]
        rows = frame[frame.id.isin(view.to_arrow(["id"])["id"].to_pylist())]
        return in_samples(view, rows, "rows" if kind == "balance" else kind)

    csv2wds.convert(frame[100 * joined : cut], tmp_path, block_rows=11)
    job = loaders(opened()[0], 2, **options)
    run(job, 1)
    state = state_of(job)
    rest = run(loaders(opened()[0], 2, state, **options))
    csv2wds.convert(frame[cut:], tmp_path, append=True, block_rows=11)
    view, expected = opened()
    job = loaders(view, 2, state, **options)
    head = run(job, 1)
    job = loaders(view, 2, state_of(job), **options)
    assert [first + later for first, later in zip(head, run(job), strict=True)] == rest
    if kind == "balance":
        assert max(seen(run(job))) >= cut
    else:
        assert seen(run(job)) == Counter(expected)


def test_a_pass_over_a_join_ends_on_its_old_rows_if_the_first_dataset_grows(stored, frame, tmp_path):
    def loader():
        return Loader([tmp_path, stored(start=321)], 50, columns=["id"])

    csv2wds.convert(frame[:200], tmp_path, block_rows=11)
    batches = iter(stopped := loader())
    next(batches)
    state, rest = stopped.state_dict(), [batch["id"].tolist() for batch in batches]
    csv2wds.convert(frame[200:321], tmp_path, append=True)
    (resumed := loader()).load_state_dict(state)
    assert [batch["id"].tolist() for batch in resumed] == rest
    assert sorted(row for batch in resumed for row in batch["id"].tolist()) == list(range(600))


def test_a_state_is_refused_by_another_view_with_the_difference(stored):
    data = stored()
    views = [data, data.filter("id < 300"), data.filter("id >= 300"), data.fold(0, of=2)[0], data.windows(2)]
    made = [*(Loader(view, 8, columns=["id"]) for view in views), Loader(data, 8, columns=["id"], balance="label")]
    for saved in made:
        for other in (each for each in made if each is not saved):
            with pytest.raises(Error, match="another view"):
                other.load_state_dict(saved.state_dict())
    with pytest.raises(Error, match=r'it had filter\("id < 300"\), and this has windows\(2, stride=1\)'):
        made[4].load_state_dict(made[1].state_dict())
    with pytest.raises(Error, match="other data"):
        Loader(stored(11).filter("id<300"), 8, columns=["id"]).load_state_dict(made[1].state_dict())
    Loader(data.filter("id<300"), 8, columns=["id"]).load_state_dict(made[1].state_dict())
