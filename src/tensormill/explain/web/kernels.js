// The table of kernels. A row stands for all the calls of one piece of code.

class KernelsView {
  body = html("tbody", {});
  rows = new Map();

  constructor() {
    const total = (kernel, figure) => sum(kernel.calls, (call) => call[figure]);
    const time = (kernel) => total(kernel, "milliseconds");
    // For each column: what it sorts by, and how that is shown.
    const columns = { kernel: [(kernel) => kernel.names[0], String], calls: [(kernel) => kernel.calls.length, String] };
    if (report.run) {
      Object.assign(columns, {
        time: [time, duration],
        share: [(kernel) => time(kernel) / timeInKernels, percent],
        "GFLOP/s": [(kernel) => rate(total(kernel, "operations"), time(kernel)), rounded],
        "GB/s": [(kernel) => rate(total(kernel, "bytes"), time(kernel)), rounded],
      });
    }
    const longest = most(report.kernels, time);
    for (const kernel of report.kernels) {
      const meter = { class: "meter", style: `--share: ${percent(time(kernel) / longest)}` };
      const cells = Object.entries(columns).map(([name, [valueOf, show]]) =>
        html("td", name === "share" ? meter : {}, show(valueOf(kernel))));
      const onclick = () => selectCall(kernel.calls[0]);
      this.rows.set(kernel, html("tr", { onclick, title: kernel.names[0] }, cells));
    }
    const heads = Object.entries(columns).map(([name, [valueOf]]) =>
      html("th", {}, html("button", { onclick: () => this.sortBy(valueOf), title: "Sort" }, name)));
    const table = html("table", {}, html("thead", {}, html("tr", {}, heads)), this.body);
    this.element = html("div", { class: "view" }, html("div", { class: "scroll" }, table));
    this.sortBy(time);
  }

  /** Names from A, and numbers from the largest. */
  sortBy(valueOf) {
    const order = (a, b) => (typeof a === "string" ? a.localeCompare(b) : b - a);
    const kernels = report.kernels.toSorted((a, b) => order(valueOf(a), valueOf(b)));
    refill(this.body, kernels.map((kernel) => this.rows.get(kernel)));
  }

  follow() {
    for (const [kernel, row] of this.rows) row.classList.toggle("selected", kernel === selection.call?.kernel);
  }
}
