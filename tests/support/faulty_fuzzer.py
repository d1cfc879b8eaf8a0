"""A fuzzer of lists, with one planted fault of each sort."""

import os
import time

from fuzz.fuzzer import Fuzzer, Wrong


class Lists(Fuzzer):
    campaign_size = 10
    hang_seconds = 1

    def generate(self, seed):
        return [0, 1, seed, 2]

    def check(self, case):
        if 13 in case:
            raise Wrong("unlucky", str(case))
        if 14 in case:
            os._exit(3)
        if 15 in case:
            time.sleep(60)
        return "even" if sum(case) % 2 == 0 else "odd"

    def smaller(self, case):
        return (case[:i] + case[i + 1 :] for i in range(len(case)))

    def show(self, case):
        return str(case)


FUZZER = Lists()
