"""Statistics and profiles."""

import csv
import itertools
import json
import os
import subprocess
import sys

import attrs
import numpy as np
import pytest

import pxl
from pxl.profiling.events import RECORD, covered

pytestmark = pytest.mark.short

MODULE = pxl.Module("""
task double_it(in float x, out float *y) { *y = 2 * x; }
task slow(in float x, out float *y) { for (int i = 0; i < 20000; i++) x = x * 0.9f + 1; *y = x; }
""")
X = np.arange(10_000, dtype=np.float32)


def test_stats_count_what_ran(any_rt):
    m, before = any_rt.map(MODULE["double_it"], batch_size=1000), any_rt.stats()
    m(X), m(X[:500])
    stats = m.stats()
    assert (stats.runs, stats.completed, stats.tasks, stats.batches) == (2, 2, 10_500, 11)
    moved = 0 if any_rt.clusters[0].in_place else 42_000
    assert stats.bytes_uploaded == stats.bytes_downloaded == moved
    kernel = stats.phases["kernel"]
    assert 0 <= kernel.minimum <= kernel.mean <= kernel.maximum <= stats.seconds
    assert list(stats.phases) == ["queued", "compile", "stage", "upload", "kernel", "download"]
    assert stats.clusters[0].share == 1
    assert 0 < stats.clusters[0].utilisation <= 1
    assert any_rt.stats().tasks == before.tasks + 10_500
    assert json.loads(stats.to_json())["phases"]["kernel"]["count"] == kernel.count
    assert "10,500 tasks in 11 batches" in str(stats)
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        stats.runs = 0


def test_stats_name_the_limiting_phase(any_rt):
    any_rt.map(MODULE["slow"])(X[:2000])
    m = any_rt.map(MODULE["slow"])
    m(X)
    assert m.stats().limit == "kernel"


def test_overlapping_events_are_busy_time_once():
    records = np.zeros(3, RECORD)
    records["start"], records["end"] = [5, 0, 1], [6, 2, 3]
    assert covered(records) == 4
    assert covered(records, after=2.5) == 1.5


def test_a_profile_follows_each_batch(driver):
    with pxl.sync.open_runtime(device=driver, staged=True) as rt:
        m = rt.map(MODULE["double_it"], batch_size=2048)
        m(X)
        m.enable_profiling()
        runs = [m.execute(X[:8192]), m.execute(X[:2048])]
        m.synchronize()
    profile = m.profile
    assert [e.run for e in profile.query("run")] == [run.id for run in runs]
    assert len(profile.query("upload", run=runs[0].id)) == 4
    assert not profile.query(cluster=1)
    steps = profile.query(["upload", "kernel", "download"], run=runs[1].id, cluster=0)
    assert [step.kind for step in steps] == ["upload", "kernel", "download"]
    assert all(a.end <= b.start + 1e-6 for a, b in itertools.pairwise(steps))
    (staging, _) = profile.query("stage", run=runs[1].id)
    assert staging.end <= steps[0].start + 1e-6
    (whole,) = profile.query("run", run=runs[1].id)
    assert whole.start - 1e-3 <= steps[0].start <= steps[-1].end <= whole.end + 1e-3
    assert profile.query("run", start=whole.end - 1e-9) == [whole]
    with pytest.raises(ValueError, match="no kind 'kernal'"):
        profile.query("kernal")


@pytest.mark.parametrize(
    ("events", "kind", "other"), [("host", "batch", "kernel"), ("device", "kernel", "run")]
)
def test_a_profile_is_bounded_and_keeps_only_what_was_asked(rt, events, kind, other):
    m = rt.map(MODULE["double_it"])
    m.enable_profiling(events, capacity=50)
    for _ in range(700):
        m(X[:64])
    assert len(m.profile) == 50
    assert m.profile.dropped >= 650
    assert m.profile.query(kind)
    assert not m.profile.query(other)


def test_a_profile_has_only_the_calls_made_while_it_was_enabled(rt):
    m = rt.map(MODULE["double_it"])
    for switch in (m.enable_profiling, m.disable_profiling) * 2:
        switch()
        for _ in range(20):
            m(X[:64])
    assert len(m.profile.query("run")) == 40


def test_exports(rt, tmp_path):
    m = rt.map(MODULE["double_it"], batch_size=1000)
    m.enable_profiling()
    m(X)
    for suffix in ("csv", "json", "png", "svg"):
        m.profile.export(tmp_path / f"profile.{suffix}")
    with (tmp_path / "profile.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert sum(int(row["tasks"]) for row in rows if row["kind"] == "batch") == len(X)
    entries = json.loads((tmp_path / "profile.json").read_text())["traceEvents"]
    slices = sorted((e["pid"], e["tid"], e["ts"], e["dur"]) for e in entries if e["ph"] == "X")
    assert len(slices) == len(rows) == len(m.profile)
    for a, b in itertools.pairwise(slices):  # Perfetto drops slices that overlap on a track
        assert a[:2] != b[:2] or a[2] + a[3] <= b[2] + 1e-3
    assert (tmp_path / "profile.png").read_bytes().startswith(b"\x89PNG")
    assert "kernel" in (tmp_path / "profile.svg").read_text()
    with pytest.raises(ValueError, match=r"\.csv"):
        m.profile.export(tmp_path / "profile.txt")


def test_a_variable_profiles_an_unchanged_program(tmp_path):
    program = """if True:
        import pxl
        assert pxl.sync.map(pxl.Module("task f(out int *y) { *y = 1; }")["f"])(tasks=9).sum() == 9
    """
    environment = {**os.environ, "PXL_PROFILE": str(tmp_path / "trace.json")}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
    entries = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "kernel f" in {entry["name"] for entry in entries}
