import json

import numpy as np
import pytest
import simplejpeg

import rollstore
from rollstore.tasks import plan, worker
from tests.support import episodes

LOG = b"obs,action,reward,done\n0.5,1,1,false\n1.5,0,0,true\n"
STATISTICS = {"mean": [0.5] * 7, "std": [1.5] * 7}
STRAYS = {
    "metrics.csv": "step,reward,obs_mean,action/std\n" + "1,2,3,4\n" * 5,
    "monitor.csv": '#{"t_start": 1.5, "env_id": "Pong"}\nr,l,t\n1.0,20,0.5\n',
    "progress.csv": "time/fps,rollout/ep_rew_mean\n1,2\n3\n",
    "config.json": json.dumps({"observation": {"size": 3}, "action": [-1, 1], "reward": "dense"}),
    "stats.json": json.dumps({"state": STATISTICS, "actions": STATISTICS}),
    "result.json": '{"episode_reward_mean": 1}\n{"episode_rew',
    "gaps.csv": "step,obs_rms,action_gap,reward\n" + "1,2,3,4\n" * 5,
    "q_table.csv": "state,action,value\n" + "1,2,0.5\n" * 5,
    "policy.json": json.dumps([{"state": i, "action": 1} for i in range(5)]),
    "sweep.json": json.dumps([{"obs": "rgb", "act": "relu", "reward": 1}] * 5),
    "norm.json": json.dumps({"mean": {"state": [0.5] * 7, "action": [0.5] * 7}}),
    "env_config.json": json.dumps({"obs": [2, 8, 8, 3], "action": [0, 1, 0, 1], "reward": [1]}),
    "train.py": "obs, action = 1, 2\n",
}


def statuses(summary):
    return {source["path"]: source["status"] for source in summary["sources"]}


def test_metrics_and_settings_are_ignored_quietly(work):
    work.save("log.pkl", episodes(3))
    for name, text in STRAYS.items():
        work.save(name, text.encode())
    summary = work.ingest()
    assert statuses(summary) == dict.fromkeys(STRAYS, "ignored") | {"log.pkl": "ingested"}
    assert [each for each in summary["warnings"] if each.startswith(tuple(STRAYS))] == []


def test_a_model_is_ignored_quietly(work):
    work.save("log.pkl", episodes(3))
    work.save("model.joblib", {"coef": np.zeros(3)})
    summary = work.ingest()
    assert statuses(summary)["model.joblib"] == "ignored"
    assert "model.joblib" not in "".join(summary["warnings"])


@pytest.mark.parametrize("recipe", [None, 'checks.schema = "refuse"'])
def test_text_with_another_schema_is_passed_over(work, recipe):
    work.save("log.pkl", episodes(3))
    work.save("export.csv", LOG)
    report = rollstore.inspect(work.logs, recipe=work.recipe(recipe))
    summary = work.ingest(recipe)
    assert statuses(summary)["export.csv"] == statuses(report)["export.csv"] == "ignored"
    assert not summary["quarantine"]
    assert any(each.startswith("export.csv") and "schema" in each for each in summary["warnings"])


def test_tuples_in_json_are_no_stray(work):
    steps = [[[t, 0.5], t % 2, t / 4, [t + 1, 0.5], t == 5] for t in range(6)]
    work.save("buffer.json", json.dumps(steps).encode())
    work.ingest()
    assert work.column("length") == [6]


def test_a_broken_text_log_is_refused_only_if_it_was_named(work):
    work.save("a.csv", LOG)
    broken = work.save("b.csv", LOG + b"2.5,1")
    summary = work.ingest()
    assert statuses(summary) == {"a.csv": "ingested", "b.csv": "ignored"}
    assert any(each.startswith("b.csv") and "line 4" in each for each in summary["warnings"])
    with pytest.raises(rollstore.IngestError, match=r"CSV .* line 4"):
        rollstore.ingest(broken, work.path)


def test_a_text_log_that_has_given_episodes_is_no_stray(work):
    work.save("a.csv", LOG)
    work.save("b.csv", LOG.replace(b"0.5", b"0.25"))
    work.ingest()
    work.save("b.csv", b"step,loss\n1,2\n")
    assert statuses(work.ingest())["b.csv"] == "refused"


def test_text_does_not_outvote_other_logs(work):
    work.save("log.pkl", episodes(3))
    work.save("export.csv", LOG + b"2.5,1,1,true\n")
    work.ingest()
    assert work.column("length") == [3]


def test_what_an_earlier_release_ignored_is_looked_at_again(work, monkeypatch):
    work.save("a.csv", LOG)
    work.save("b.tsv", LOG.replace(b"0.5", b"0.25"))
    with monkeypatch.context() as patch:
        patch.setattr("rollstore.tasks.sources.strays.TEXT_SUFFIXES", (".csv",))
        for module in (plan, worker):
            patch.setattr(module, "reader_name", lambda: "0.1.0")
        assert statuses(work.ingest())["b.tsv"] == "ignored"
    assert statuses(work.ingest())["b.tsv"] == "ingested"


def test_rows_may_name_pictures_in_a_folder_of_images(work):
    picture = simplejpeg.encode_jpeg(np.zeros((16, 16, 3), np.uint8))
    rows = [{"image": f"{i}.jpg", "action": i} for i in range(4)]
    for row in rows:
        work.save(f"images/{row['image']}", picture)
    work.save("steps.jsonl", "\n".join(map(json.dumps, rows)).encode())
    assert statuses(work.ingest()) == {"steps.jsonl": "ingested"}
    assert work.store.fields["observation"] == ("uint8", (16, 16, 3))
