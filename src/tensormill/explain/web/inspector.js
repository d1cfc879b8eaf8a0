// The panel that tells of the selected node or kernel.

const inspector = document.getElementById("inspector");
const MOST_LINKS = 100;
let openPane = "Schedule"; // it stays as the selection moves

function facts(rows) {
  const given = Object.entries(rows).filter(([, values]) => values.length);
  const row = ([name, values]) => {
    const shown = values.slice(0, MOST_LINKS);
    if (values.length > MOST_LINKS) shown.push(`and ${values.length - MOST_LINKS} more`);
    const items = shown.map((value) => (value instanceof Node ? value : html("span", {}, value)));
    return [html("dt", {}, name), html("dd", {}, items)];
  };
  return html("dl", {}, given.map(row));
}

const nodeLink = (node) => link(`${node.title}  ${node.result}`, () => selectNode(node));
const callLabel = (call) => `${call.name}${report.run ? `  ${duration(call.milliseconds)}` : ""}`;
const callLink = (call) => link(callLabel(call), () => selectCall(call));

function originLink(origin) {
  const node = fused && report.graphs[0].nodes.findLast((each) => each.origins.includes(origin));
  return node ? link(origin, () => (selectNode(node), views.choose("Graph"))) : origin;
}

function nodeFacts(node) {
  const attributes = Object.entries(node.attributes).map(([name, value]) => `${name} = ${value}`);
  return {
    result: [node.result],
    variable: node.variable ? [node.variable] : [],
    attributes,
    constants: node.weights,
    reads: node.inputs.map(nodeLink),
    "read by": node.users.map(nodeLink),
  };
}

function describeNode(node) {
  const calls = callsOf(node);
  const isOperator = ["operator", "weighted"].includes(node.kind);
  return page(
    html("h3", {}, `${node.graph.name}: node`),
    html("h2", {}, node.title),
    facts({ from: node.origins, kernel: calls.map(callLink), ...nodeFacts(node) }),
    isOperator && !calls.length &&
      remark("No kernel names this node: it is a view, was folded, or was merged into another."),
  );
}

function speedOf(call) {
  const gflops = rate(call.operations, call.milliseconds);
  const { peaks } = report.run;
  return html("div", { class: "figures" },
    figure(duration(call.milliseconds), call.calls === 1 ? "this call" : counted(call.calls, "round")),
    figure(percent(call.milliseconds / timeInKernels), "of all kernels"),
    figure(rounded(gflops), "GFLOP/s"),
    peaks && figure(percent(gflops / peaks.gflops), "of the peak"),
    figure(rounded(rate(call.bytes, call.milliseconds)), "GB/s"),
  );
}

function codePane(text, language, ...tools) {
  const toolbar = html("div", { class: "toolbar" },
    html("span", { class: "spring faint" }, tools[0] ?? counted(splitLines(text).length, "line")),
    tools.slice(1), copyButton("Copy", text));
  return [toolbar, html("div", { class: "scroll" }, listing(text, language))];
}

function kernelPanes(call) {
  const { kernel, node } = call;
  const others = kernel.calls.filter((other) => other !== call).map(callLink);
  const panes = { Call: () => page(facts({ ...(node && nodeFacts(node)), "same code": others })) };
  if (!fused) return panes;
  const program = () => copyButton("Copy with the kernel", texts[kernel.program]);
  const lowering = () => button("Its passes", () => (views.choose("Passes"), passesView.open(kernel)));
  panes["TensorIR"] = () => codePane(texts[kernel.before], "Python", "Before scheduling");
  panes["Schedule"] = () => codePane(kernel.steps, "Python", kernel.author, program());
  panes["Scheduled"] = () => codePane(texts[kernel.after], "Python", kernel.note || undefined, lowering());
  for (const [language, text] of Object.entries(kernel.code)) {
    panes[language] = () => codePane(texts[text], language);
  }
  return panes;
}

function describeCall(call) {
  const panes = kernelPanes(call);
  const body = html("div", { class: "pane" });
  const choices = tabs(Object.keys(panes), (name) => refill(body, panes[(openPane = name)]()));
  choices.choose(openPane in panes ? openPane : "Call");
  const head = html("div", { class: "padded stack", style: "max-height: 45%; overflow: auto" },
    html("h3", {}, `Kernel: call ${report.calls.indexOf(call) + 1} of ${report.calls.length}`),
    html("h2", {}, call.name),
    report.run && speedOf(call),
    facts({ computes: call.origins.map(originLink) }),
  );
  return [head, choices, body];
}

function overview() {
  const dearest = report.calls.toSorted((a, b) => b.milliseconds - a.milliseconds).slice(0, 8);
  return page(
    html("h3", {}, "This report"),
    html("p", {}, "Select a node or a kernel in any view, or search for it."),
    report.notes.map((note) => remark(note)),
    report.calls.length > 0 && html("h3", {}, report.run ? "The dearest calls" : "The first calls"),
    dearest.map(callLink),
  );
}

followers.push(() => {
  const { node, call } = selection;
  refill(inspector, call ? describeCall(call) : node ? describeNode(node) : overview());
});
