// Highlighted code and diffs.

const STRING = /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'/;
const NUMBER = /\b\d[\w.]*/;
const CALLEE = /\b\w+(?=\()/;
const words = (list) => new RegExp(`\\b(?:${list.replaceAll(" ", "|")})\\b`);

function grammar(tokens) {
  const groups = Object.entries(tokens).map(([kind, pattern]) => `(?<${kind}>${pattern.source})`);
  return new RegExp(groups.join("|"), "g");
}

const PYTHON = grammar({
  string: STRING, comment: /#.*/, number: NUMBER,
  keyword: words("def for in with if else while return import from as lambda and or not None True False"),
  callee: CALLEE,
});
const C_FAMILY = grammar({
  string: STRING, comment: /\/\/.*|\/\*.*?\*\/|^#.*/, number: NUMBER,
  keyword: words("for if else while loop break return const static struct void fn let var"),
  callee: CALLEE,
});
const GRAMMARS = {
  Python: PYTHON,
  "LLVM IR": grammar({
    string: STRING, comment: /;.*/, value: /%[\w.]+/, callee: /@[\w.]+/, number: NUMBER,
    keyword: /^(?:define|declare)|(?<=^ +|= )[a-z]+/,
  }),
  Assembly: grammar({
    string: STRING, comment: /^\s+\..*/, callee: /^\S+:/, keyword: /(?<=^\s+)[a-z][\w.]*/,
    value: /%\w+/, number: NUMBER,
  }),
};
const LINES_AT_ONCE = 1500;
const CONTEXT = 3; // lines round a change

/** `T.int64(7)` is shown as 7, since nearly every index is one. A copy has the whole text. */
function codeLine(source, language, number, change = "") {
  const text = language === "Python" ? source.replace(/\bT\.int64\((-?\d+)\)/g, "$1") : source;
  const line = html("div", { class: `line ${change}`, "data-number": number });
  let end = 0;
  for (const match of text.matchAll(GRAMMARS[language] ?? C_FAMILY)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    line.append(text.slice(end, match.index), html("span", { class: kind }, match[0]));
    end = match.index + match[0].length;
  }
  line.append(text.slice(end));
  return line;
}

/** Elements for the lines from `start` to `end`. Those after the first `shown` wait for a click. */
function linesOf(start, end, draw, shown = LINES_AT_ONCE) {
  const stop = end - start <= shown + 1 ? end : start + shown;
  const lines = Array.from({ length: stop - start }, (_, at) => draw(start + at));
  if (stop === end) return lines;
  const onclick = (event) => event.target.replaceWith(...linesOf(stop, end, draw));
  return [...lines, html("button", { class: "more", onclick }, `⋯ ${counted(end - stop, "line")}`)];
}

const splitLines = (text) => (text ? text.replace(/\n$/, "").split("\n") : []);
const codeBlock = (lines) => html("div", { class: "code" }, html("div", { class: "lines" }, lines));

function listing(text, language = "Python") {
  const lines = splitLines(text);
  return codeBlock(linesOf(0, lines.length, (at) => codeLine(lines[at], language, at + 1)));
}

/** Each of `changes` has the range of the old lines, and that of the new ones. */
function diff(oldText, newText, changes) {
  const [before, after] = [oldText, newText].map(splitLines);
  const kept = (at) => codeLine(after[at], "Python", at + 1);
  const rows = [];
  let next = 0;
  const keepUntil = (end, trailing) => {
    const resumed = Math.max(end - trailing, next);
    rows.push(linesOf(next, resumed, kept, next ? CONTEXT : 0), linesOf(resumed, end, kept));
  };
  for (const [oldStart, oldEnd, newStart, newEnd] of changes) {
    keepUntil(newStart, CONTEXT);
    rows.push(linesOf(oldStart, oldEnd, (at) => codeLine(before[at], "Python", "−", "removed")));
    rows.push(linesOf(newStart, newEnd, (at) => codeLine(after[at], "Python", "+", "added")));
    next = newEnd;
  }
  keepUntil(after.length, 0);
  return codeBlock(rows);
}

/** A page in a notebook's frame may not use the clipboard's own API. */
function copyButton(label, text) {
  return button(label, (event) => {
    const field = html("textarea", {}, text);
    document.body.append(field);
    field.select();
    event.target.textContent = document.execCommand("copy") ? "Copied" : "Cannot copy";
    field.remove();
    setTimeout(() => (event.target.textContent = label), 1200);
  });
}
