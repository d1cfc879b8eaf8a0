"""The disk cache of kernels and of whole models.

It only ever saves time: an entry that is damaged is a miss, and one that cannot be written is
left out. A key covers everything that the entry depends on, the compiler's own source included.
"""

from __future__ import annotations

import hashlib

from tensormill.base import cache_folder
from tensormill.driver.generators import generator_for
from tensormill.ir.transform import PassContext
from tensormill.target import Target
from tensormill.target.kinds import BUILT_IN


def is_usable(target: Target) -> bool:
    """Instruments, added passes and users' back ends must run, and no key can describe them."""
    is_ours = target.kind.name in BUILT_IN and generator_for(target) is None
    return is_ours and not PassContext.current().runs_user_code


def key(target: Target, *content: object) -> str:
    options = PassContext.current().options
    parts = cache_folder.compiler_digest(), repr(target), target.cores, options, content
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
