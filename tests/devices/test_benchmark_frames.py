from tests.benchmarks.frames_on_device import QUERIES, frame_cases


def test_the_timed_queries_give_the_cpus_answers(card):
    cases = list(frame_cases(card, rows=600))
    assert len(cases) == len(QUERIES)
    for case in cases:
        [on_cpu] = case.peers.values()
        case.check(case.ours(), on_cpu())
