// The timeline, the roofline and the memory plan.

const CHART = { width: 680, left: 58, right: 668, top: 10 };

/** A scale maps values to pixels, and has `ticks` at round values. */
function linearScale(high, start, end) {
  const power = 10 ** Math.floor(Math.log10((high || 1) / 5));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((each) => high / each <= 7);
  const ticks = Array.from({ length: Math.floor(high / step) + 1 }, (_, at) => at * step);
  return Object.assign((value) => start + (value / (high || 1)) * (end - start), { ticks });
}

function logScale(values, start, end) {
  const powers = values.map(Math.log10);
  const low = Math.floor(powers.reduce((a, b) => Math.min(a, b)) - 0.1);
  const high = Math.ceil(powers.reduce((a, b) => Math.max(a, b)) + 0.1);
  const ticks = Array.from({ length: high - low + 1 }, (_, at) => 10 ** (low + at));
  return Object.assign((value) => start + ((Math.log10(value) - low) / (high - low)) * (end - start), { ticks });
}

function xAxis(scale, bottom, show, title = "") {
  const ticks = scale.ticks.map((tick) => [
    svg("line", { class: "grid", x1: scale(tick), x2: scale(tick), y1: CHART.top, y2: bottom }),
    svg("text", { x: scale(tick), y: bottom + 15, "text-anchor": "middle" }, show(tick)),
  ]);
  return [ticks, svg("text", { x: (CHART.left + CHART.right) / 2, y: bottom + 31, "text-anchor": "middle" }, title)];
}

function yAxis(scale, show) {
  return scale.ticks.map((tick) => [
    svg("line", { class: "grid", x1: CHART.left, x2: CHART.right, y1: scale(tick), y2: scale(tick) }),
    svg("text", { x: CHART.left - 6, y: scale(tick) + 4, "text-anchor": "end" }, show(tick)),
  ]);
}

const chart = (name, height, ...parts) =>
  svg("svg", { class: "chart", role: "img", "aria-label": name, viewBox: `0 0 ${CHART.width} ${height}` }, parts);

/** A view whose marks each stand for a call or a node. */
class ChartView {
  marks = [];

  mark(tag, place, { call, node }, tip) {
    const onclick = () => (node || call) && select(node, call);
    const shape = svg(tag, { ...place, "data-mark": "", fill: colourOf(call), onclick }, svg("title", {}, tip));
    this.marks.push({ shape, call, node });
    return shape;
  }

  follow() {
    for (const { shape, call, node } of this.marks) {
      shape.classList.toggle("selected", call ? call === selection.call : !!node && node === selection.node);
    }
  }
}

class TimeView extends ChartView {
  constructor() {
    super();
    const { run } = report;
    const parts = !run ? report.notes.map((note) => remark(note)) : [
      html("h2", {}, "Timeline"),
      remark(`The calls end to end, each with its median over ${counted(run.runs, "run")}. `,
        `They take ${duration(timeInKernels)} of a run's ${duration(run.milliseconds)}. `,
        "A call in a loop stands for all its rounds, and calls of the same code have one colour."),
      this.timeline(),
      html("h2", {}, "Roofline"),
      remark("GFLOP/s against operations for each byte of the arguments; a dot's area is its time. ",
        run.peaks ? "The roofs are measured on this machine, for float32 and main memory, so data in cache can lie above."
          : "Roofs are measured only for a CPU."),
      this.roofline(),
    ];
    this.element = html("div", { class: "view" }, page(parts));
  }

  timeline() {
    const x = linearScale(timeInKernels, CHART.left, CHART.right);
    let now = 0;
    const bars = report.calls.map((call) => {
      const start = x(now);
      now += call.milliseconds;
      const place = { x: start, width: x(now) - start, y: CHART.top + 4, height: 44 };
      return this.mark("rect", place, { call, node: call.node }, callLabel(call));
    });
    return chart("Timeline", 84, xAxis(x, 62, (tick) => (tick ? duration(tick) : "0")), bars);
  }

  roofline() {
    const calls = report.calls.filter((call) => call.operations && call.bytes && call.milliseconds);
    if (!calls.length) return remark("No kernel does arithmetic.");
    const { peaks } = report.run, bottom = 330;
    const intensity = (call) => call.operations / call.bytes;
    const speed = (call) => rate(call.operations, call.milliseconds);
    const ridge = peaks && peaks.gflops / peaks.gbytes;
    const x = logScale([...calls.map(intensity), ...(peaks ? [ridge] : [])], CHART.left, CHART.right);
    const y = logScale([...calls.map(speed), ...(peaks ? [peaks.gflops] : [])], bottom, CHART.top);
    const longest = most(calls, (call) => call.milliseconds);
    const dots = calls.toSorted((a, b) => b.milliseconds - a.milliseconds).map((call) => {
      const r = Math.max(3, 11 * Math.sqrt(call.milliseconds / longest));
      const tip = `${callLabel(call)}\n${rounded(speed(call))} GFLOP/s at ${rounded(intensity(call))} per byte`;
      return this.mark("circle", { cx: x(intensity(call)), cy: y(speed(call)), r }, { call, node: call.node }, tip);
    });
    let roof = [];
    if (peaks) {
      const start = Math.max(x.ticks[0], y.ticks[0] / peaks.gbytes), top = y(peaks.gflops);
      const label = `${rounded(peaks.gflops)} GFLOP/s, and ${rounded(peaks.gbytes)} GB/s`;
      roof = [
        svg("path", { class: "roof", d: `M${x(start)},${y(start * peaks.gbytes)}L${x(ridge)},${top}H${CHART.right}` }),
        svg("text", { x: x(ridge) - 10, y: top - 4, "text-anchor": "end" }, label),
      ];
    }
    return chart("Roofline", bottom + 36, xAxis(x, bottom, rounded, "operations per byte"), yAxis(y, rounded), roof, dots);
  }
}

class MemoryView extends ChartView {
  constructor() {
    super();
    const { bytes, tensors, sizes } = report.memory;
    // Steps in which no tensor starts or ends are left out.
    const steps = [...new Set(tensors.flatMap(({ first, last }) => [first, last]))].sort((a, b) => a - b);
    const columns = new Map(steps.map((step, at) => [step, at]));
    const alive = steps.map(() => 0), bottom = 400;
    const x = linearScale(steps.length, CHART.left, CHART.right), y = linearScale(bytes, bottom, CHART.top);
    const blocks = tensors.map((tensor) => {
      const [first, last] = [columns.get(tensor.first), columns.get(tensor.last)];
      for (let at = first; at <= last; at++) alive[at] += tensor.bytes;
      const node = fused.nodes[tensor.node], top = y(tensor.offset + tensor.bytes);
      const place = { x: x(first), width: x(last + 1) - x(first), y: top, height: Math.max(y(tensor.offset) - top, 1.5) };
      const tip = `${node?.title ?? ""}\n${tensor.result}\n${size(tensor.bytes)} at offset ${tensor.offset}`;
      return this.mark("rect", place, { node, call: node?.call }, tip);
    });
    this.element = html("div", { class: "view" }, page(
      html("h2", {}, "The arena"),
      html("div", { class: "figures" },
        figure(size(bytes), "planned"),
        figure(size(most(alive, Number)), "alive at once, at most"),
        figure(size(sum(tensors, (tensor) => tensor.bytes)), `${counted(tensors.length, "tensor")}, without reuse`)),
      remark("Each block is a tensor at its offset, from the call that writes it to the last that reads it. ",
        "Weights, a kernel's scratch, and tensors that are allocated as the graph runs lie elsewhere. ",
        sizes.length > 0 && `Offsets depend on open dimensions, and are drawn for ${sizes.join(", ")}.`),
      tensors.length > 0 && chart("Memory plan", bottom + 36, xAxis(x, bottom, String, "steps"), yAxis(y, size), blocks),
    ));
  }
}
