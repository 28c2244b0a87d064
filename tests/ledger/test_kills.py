from kill_harness import trial


def test_killed_runs_resume_to_the_same_outcome_and_repeat_no_returned_call(tmp_path):
    hits = 0
    for seed in range(6):
        (tmp_path / str(seed)).mkdir()
        hits += trial(seed, tmp_path / str(seed), kills=3)[0]
    assert hits > 0
