import signal

from tensormill.driver.workers import Workers


def test_a_worker_leaves_ctrl_c_to_its_parent():
    with Workers() as workers:
        workers.start(1, int)
        blocked = workers._pool.submit(signal.pthread_sigmask, signal.SIG_BLOCK, []).result()
    assert signal.SIGINT in blocked
    assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, [])
