"""`reprieve report` on what a run and its wardens really write."""

import json


def test_a_preempted_job(cluster, training):
    job = cluster.submit(f"srun {training.line()}", "--reprieve", "--ntasks=2")
    training.await_run()
    cluster.preempt()
    training.assert_completes(job)
    report = json.loads(cluster.ask("reprieve", "report", "--json", training.directory))
    assert len(report["runs"]) == 1 + job.restarts
    first, second = report["runs"][:2]
    assert (first["ending"], first["requeued"], second["ending"]) == ("preempted", True, "finished")
    assert (second["job"], second["restarts"], second["ranks"]) == (int(job.id), 1, 2)
    assert second["first_step"] == first["reached_step"] > 0
    assert second["queued_ms"] == second["opened_ms"] - first["closed_ms"]
    assert (report["total"]["lost_steps"], report["total"]["lost_is_exact"]) == (0, True)
