"""The descriptions of targets, as words and as JSON."""

from pathlib import Path
from random import Random

from fuzz.files.edits import edit_bytes, edit_json
from fuzz.files.format import Format
from fuzz.fuzzer import Wrong
from tensormill.target import Target

_TARGETS = (
    "llvm -mcpu=haswell -mattr=+avx512f,-fma -num-cores=4 -opt-level=3",
    "llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n1 -mattr=+dotprod -device=arm_cpu",
    "llvm -mtriple=riscv64-linux-gnu -mattr=+v -mabi=lp64d -keys=cpu,mine",
    "c -mcpu=cortex-m4 -mfloat-abi=hard -march=armv7e-m -model=board",
    "llvm -mtriple=wasm32-unknown-unknown -mattr=+simd128",
    "hexagon -mcpu=hexagonv68",
    "cuda -arch=sm_80 -max_num_threads=512 -registers_per_block=65536",
    "rocm -mcpu=gfx90a -thread_warp_size=64",
    "aws/cpu/c5.4xlarge",
    "nvidia/nvidia-a100 -host=llvm",
    '{"kind": "llvm", "mcpu": "znver3", "mattr": ["-avx2"], "keys": ["cpu"], "num-cores": 2}',
    '{"kind": "vulkan", "max_num_threads": 64, "host": {"kind": "llvm", "mcpu": "cortex-a72"}}',
    '{"tag": "apple/m2-gpu", "host": "llvm -mtriple=arm64-apple-macos"}',
)
_WORDS = [word for text in _TARGETS if text[0] != "{" for word in text.encode().split()]
_VALUES = [b"", b"0", b"-1", b"native", b"generic", b"+", b",", b"9" * 5000, "٣é".encode()]
_VALUES += [word.partition(b"=")[2] for word in _WORDS]


class Targets(Format):
    originals = tuple(text.encode() for text in _TARGETS)

    def edited(self, content: bytes, random: Random) -> bytes:
        if content.startswith(b"{"):
            return edit_json(content, random)
        if random.random() < 0.2:
            return edit_bytes(content, random)
        words = content.split() or [b""]
        word = words[at := random.randrange(len(words))]
        other, value = random.choice(_WORDS), random.choice(_VALUES)
        changed = word.partition(b"=")[0] + b"=" + value
        digits = word.replace(b"4", value).replace(b"8", value)
        words[at : at + 1] = random.choice(([], [other], [word, other], [changed], [digits]))
        return b" ".join(words)

    def use(self, content: bytes, original: int, folder: Path) -> None:
        target = Target(content.decode(errors="surrogateescape"))
        for name in ("vectors", "cores", "feature_string", "pointer_bits", "launcher", "system"):
            getattr(target, name)
        if len({target, Target(target.export())}) > 1:
            raise Wrong("a target's export is another target", str(target))
