from kvloom.model.pim.scheduler import Decision, Scheduler
from kvloom.spec.pim.scheduler import Register, SchedulerParams, Target


def test_a_draining_batch_moves_to_pim_at_alpha():
    scheduler = Scheduler(SchedulerParams(alpha=32))
    scheduler.write(Register.TLP, 4)
    scheduler.count(admitted=9)
    assert scheduler.decide() == Decision(Target.GPU, False, 9, 36)
    scheduler.count(finished=1)
    assert scheduler.decide() == Decision(Target.PIM, True, 8, 32)
    assert scheduler.decide() == Decision(Target.PIM, False, 8, 32)


def test_a_request_finishes_once_at_its_last_token():
    scheduler = Scheduler()
    scheduler.write(Register.EOS, 50256)
    tokens = [(50256, False), (50256, False), (7, True), (7, False), (7, True)]
    assert [scheduler.finishes(*token) for token in tokens] == [False, False, True, False, False]


def test_the_count_is_held_at_the_ends_of_its_range():
    for change, held in (({"finished": 1}, 0), ({"admitted": 4}, 3)):
        scheduler = Scheduler(SchedulerParams(rlp_bits=2))
        scheduler.count(**change)
        assert (scheduler.rlp, scheduler.error) == (held, True)
