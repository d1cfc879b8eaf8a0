import pytest
from support.faulty_fuzzer import FUZZER

from fuzz.campaign import Campaign
from fuzz.fuzzer import Address

NAME = "support.faulty_fuzzer"


def test_a_fault_is_shrunk_to_its_smallest_case():
    tally = Campaign(NAME, range(12, 14)).run()
    [fault] = tally.faults
    assert (tally.seeds, fault.kind) == ([12], "unlucky")
    assert Address.parse(fault.address).case(FUZZER) == [13]


@pytest.mark.parametrize(("seed", "kind"), [(14, "crash"), (15, "hang")])
def test_a_campaign_outlives_its_process(seed, kind):
    tally = Campaign(NAME, [seed, 16], shrinking_seconds=0).run()
    assert [fault.kind for fault in tally.faults] == [kind]
    assert tally.seeds == [16]


def test_a_campaign_goes_on_from_its_log_and_tries_its_faults_again(tmp_path):
    log = tmp_path / "log.jsonl"
    Campaign(NAME, range(10, 14), log).run()
    with log.open("a") as file:
        file.write('\n{"seeds": [8')
    tally = Campaign(NAME, range(8, 14), log, jobs=2).run()
    assert sorted(tally.seeds) == [8, 9, 10, 11, 12]
    assert tally.counts == {"odd": 3, "even": 2}
    assert [fault.seed for fault in tally.faults] == [13]
