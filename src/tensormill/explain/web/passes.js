// The passes of the graph, or of one kernel: their times, and what each has changed.

const MOST_OPEN_FUNCTIONS = 3;

class PassesView {
  isWide = true;
  subjects = html("select", {
    "aria-label": "Subject", style: "max-width: 404px",
    onchange: () => this.open(report.kernels[this.subjects.selectedIndex - 1]),
  }, ["The graph", ...report.kernels.map((kernel) => kernel.names[0])].map((name) => html("option", {}, name)));
  modes = tabs(["Diff", "Whole module"], (name) => ((this.isDiff = name === "Diff"), this.showPass(this.current)));
  list = html("tbody", {});
  detail = html("div", { class: "scroll" });

  constructor() {
    const heads = ["pass", "lines", "time"].map((name) => html("th", {}, name));
    const table = html("table", {}, html("thead", {}, html("tr", {}, heads)), this.list);
    this.element = html("div", { class: "view" },
      html("div", { class: "toolbar" }, this.subjects, html("span", { class: "spring" }), this.modes),
      html("div", { class: "split" }, html("div", { class: "scroll" }, table), this.detail));
    this.isDiff = true;
    this.modes.mark("Diff");
    this.open();
  }

  follow() {}

  /** Without a kernel, the passes of the graph. The first entry is what the passes were given. */
  open(kernel) {
    this.passes = (kernel ?? report).passes;
    this.subjects.selectedIndex = report.kernels.indexOf(kernel) + 1;
    const longest = most(this.passes, (pass) => pass.seconds);
    refill(this.list, this.passes.map((pass, at) => {
      const meter = { class: "meter", style: `--share: ${percent(pass.seconds / longest)}` };
      return html("tr", { class: pass.edits.length ? "" : "idle", onclick: () => this.showPass(at) },
        html("td", {}, pass.name),
        html("td", {}, at > 0 && tally(pass.edits.flatMap((edit) => edit.changes))),
        html("td", meter, at > 0 && duration(pass.seconds * 1000)));
    }));
    this.showPass(Math.max(0, this.passes.findIndex((pass, at) => at > 0 && pass.edits.length)));
  }

  /** The script of each function before the pass at `end`. A removed one's is empty. */
  scriptsBefore(end) {
    const edits = this.passes.slice(0, end).flatMap((pass) => pass.edits);
    return new Map(edits.map((edit) => [edit.name, texts[edit.text]]));
  }

  showPass(at) {
    this.current = at;
    [...this.list.children].forEach((row, number) => row.classList.toggle("selected", number === at));
    const before = this.scriptsBefore(at);
    const sections = this.isDiff && at > 0
      ? this.passes[at].edits.map(({ name, text, changes }) =>
        [[name, "  ", tally(changes)], () => diff(before.get(name), texts[text], changes)])
      : [...this.scriptsBefore(at + 1)].filter(([, text]) => text).map(([name, text]) => [name, () => listing(text)]);
    refill(this.detail, sections.length
      ? sections.map(([title, draw], number) => fold(title, draw, number < MOST_OPEN_FUNCTIONS))
      : page(remark("This pass has changed nothing.")));
    this.detail.scrollTop = 0;
  }
}

function tally(changes) {
  if (!changes.length) return "";
  return [
    html("span", { class: "plus" }, `+${sum(changes, ([, , start, end]) => end - start)}`), " ",
    html("span", { class: "minus" }, `−${sum(changes, ([start, end]) => end - start)}`),
  ];
}

/** Its content is drawn when it is first opened. */
function fold(title, draw, isOpen) {
  const details = html("details", {}, html("summary", {}, title));
  const fill = () => details.open && details.children.length === 1 && details.append(draw());
  details.addEventListener("toggle", fill);
  details.open = isOpen;
  fill();
  return details;
}
