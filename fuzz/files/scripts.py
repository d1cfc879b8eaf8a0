"""TVMScript text. A script is code, so every word of a mutated one comes from a safe list."""

import functools
import re
from pathlib import Path
from random import Random

from fuzz.files.format import Format
from fuzz.files.uses import use_ir
from tensormill.script import from_source

SCRIPTS = [path.read_text() for path in sorted(Path(__file__).with_name("scripts").glob("*.txt"))]

_TOKEN = re.compile(r'"[^"\n]*"|[TRI](?:\.\w+)+|[\w.]*\d|\w+|[<>=!+]=|//|->|\S')
_WORD = re.compile(r"\w+")
# A number is small, or else too large for Python to try to repeat a list so often.
_MORE_TOKENS = """
    None True False -1 0.5 1e400 1j 9223372036854775808 100000000000000000000000 () [] {} ... ""
    "{0}" "bool" "handle" "void" "int8x4" "uint8" "bfloat16" "shared" "n+1" b"x" f"{n}" é
    pass break continue del global yield await async lambda try is or not else elif len int tuple
    := * / @ ~ | & ^ T R I T.Select T.Ramp T.Shuffle T.Let T.LetStmt T.ret T.min T.floormod T.bool
    T.thread_binding T.axis.reduce T.axis.scan T.reinterpret T.address_of T.ceildiv T.comm_reducer
    T.meta_var T.call_packed T.assume T.min_value T.buffer_store T.SizeVar T.Range T.IntImm
    R.Tuple R.Callable R.zeros R.full R.take R.arange R.tile R.cumsum R.nn.relu R.nn.pad R.where
    R.shape_of R.func_attr R.print R.assert_op R.call_dps_packed R.call_tir_inplace R.dtype
    R.ExternFunc R.strided_slice R.expand_dims R.broadcast_to R.null_value R.macro
""".split()  # noqa: SIM905
_TOKENS = sorted({*_MORE_TOKENS, *(each for text in SCRIPTS for each in _TOKEN.findall(text))})
WORDS = frozenset(word for token in _TOKENS for word in _WORD.findall(token))
_CHARACTERS = "\t\n\r\f\0 \\#\"'(),.:;=[]{}\ufeff\u2028\xa0\ud800"


def _kind_of(token: str) -> str:
    if token[:2] in ("T.", "R.", "I."):
        return token[0]
    if token[0] in '"-0123456789' or token in ("None", "True", "()", "[]", "{}", "..."):
        return "value"
    return "name" if token[0].isalpha() else "sign"


@functools.cache
def _tokens_of(kind: str) -> list[str]:
    return [token for token in _TOKENS if _kind_of(token) == kind]


def _edit_token(text: str, random: Random) -> str:
    found = list(_TOKEN.finditer(text))
    words = [each for each in found if _kind_of(each[0]) != "sign"]
    if not words:
        return text
    old = random.choice(words if random.random() < 0.85 else found)
    nearby = [each[0] for each in found if _kind_of(each[0]) == _kind_of(old[0])]
    like, anything = random.choice(_tokens_of(_kind_of(old[0]))), random.choice(_TOKENS)
    choices = [like, like, like, random.choice(nearby), random.choice(nearby), anything, ""]
    choices += [f"{old[0]}, {like}", f"[{old[0]}]", f"{old[0]} + {like}", f"{old[0]}()"]
    return text[: old.start()] + random.choice(choices) + text[old.end() :]


def _edit_line(text: str, random: Random) -> str:
    lines = text.split("\n")
    at = random.randrange(len(lines))
    line, other = lines[at], random.choice(random.choice((text, *SCRIPTS[::2])).split("\n"))
    other = line.removesuffix(line.lstrip()) + other.lstrip()
    lines[at : at + 1] = random.choice(([], [line, line], [other], [other, line], [line[4:]]))
    return "\n".join(lines)


def _edit_character(text: str, random: Random) -> str:
    at = random.randrange(len(text) + 1)
    rest = text[at + random.choice((0, 0, 1, 5, len(text))) :]
    return text[:at] + random.choice(_CHARACTERS) + rest


def made_safe(text: str) -> str:
    """Without the words that edits have cut or joined, and without a power, which may never end."""
    known = _WORD.sub(lambda word: word[0] if word[0] in WORDS else "x", text)
    return re.sub(r"\*+", "*", known).replace("<<", "<")


class Scripts(Format):
    most_edits = 2
    originals = tuple(text.encode() for text in SCRIPTS)

    def edited(self, content: bytes, random: Random) -> bytes:
        [edit] = random.choices((_edit_token, _edit_line, _edit_character), (6, 3, 1))
        text = edit(content.decode(errors="surrogatepass"), random)
        return made_safe(text).encode(errors="surrogatepass")

    def use(self, content: bytes, original: int, folder: Path) -> None:
        use_ir(from_source(content.decode(errors="surrogatepass")))
