"""`fastuq bench` runs, whatever it measures."""


def test_bench_times_each_case_at_each_thread_count(fastuq, monkeypatch):
    monkeypatch.setattr("fastuq._cli.commands.bench._SECONDS_A_CASE", 0)
    results = fastuq("bench --points 100 --members 3 --threads 2")["results"]
    assert [each["threads"] for each in results] == [1, 2] * 4
    assert all(each["points_per_second"] > 0 for each in results)
