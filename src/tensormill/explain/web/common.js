// The report's data, what is selected, and small helpers. Names reach the page only as text nodes.
"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const fused = report.graphs.at(-1);
let texts = [];

async function unpackTexts() {
  const packed = atob(document.getElementById("texts").textContent);
  const bytes = Uint8Array.from(packed, (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const reader = stream.pipeThrough(new TextDecoderStream()).getReader();
  let json = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) json += part.value;
  texts = JSON.parse(json);
}

const sum = (items, of) => items.reduce((total, item) => total + (of(item) ?? 0), 0);
const most = (items, of) => items.reduce((best, item) => Math.max(best, of(item) ?? 0), 0);
const timeInKernels = sum(report.calls, (call) => call.milliseconds);

// Numbers in the data become references.
for (const kernel of report.kernels) kernel.calls = [];
for (const call of report.calls) {
  call.kernel = report.kernels[call.kernel];
  call.kernel.calls.push(call);
}
for (const graph of report.graphs) {
  graph.nodes.forEach((node, number) => {
    Object.assign(node, { graph, number, users: [], call: report.calls[node.call] });
    node.inputs = node.inputs.map((input) => graph.nodes[input]);
    for (const input of node.inputs) input.users.push(node);
    if (node.call) node.call.node = node;
  });
}

/** The nodes of `graph` that come from some of these nodes of the model. */
function nodesFrom(origins, graph) {
  const wanted = new Set(origins);
  return graph.nodes.filter((node) => node.origins.some((origin) => wanted.has(origin)));
}

/** The calls that compute a node of any stage. */
function callsOf(node) {
  if (node.graph === fused) return node.call ? [node.call] : [];
  return nodesFrom(node.origins, fused).flatMap((each) => each.call ?? []);
}

// A selection is a node of a graph, or a call of a kernel, or both. Every view follows it.
const selection = { node: undefined, call: undefined };
const followers = [];

function select(node, call) {
  Object.assign(selection, { node, call });
  for (const follow of followers) follow();
}
const selectNode = (node) => select(node, node.call);
const selectCall = (call) => select(call.node, call);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}
const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const refill = (element, ...children) => (element.replaceChildren(), filled(element, {}, children));
const link = (text, onclick) => html("button", { class: "link", onclick }, text);
const button = (text, onclick) => html("button", { class: "plain", onclick }, text);
const remark = (...parts) => html("p", { class: "faint" }, parts);
const page = (...parts) => html("div", { class: "scroll padded stack" }, parts);
const figure = (value, label) =>
  html("div", { class: "figure" }, html("b", {}, value), html("span", {}, label));

/** A row of tabs. `choose(name)` on it acts as a click does; `mark(name)` only shows the choice. */
function tabs(names, onChoice) {
  const list = html("div", { role: "tablist" });
  list.mark = (name) => {
    for (const tab of list.children) tab.setAttribute("aria-selected", tab.textContent === name);
  };
  list.choose = (name) => (list.mark(name), onChoice(name));
  const tab = (name) => html("button", { role: "tab", onclick: () => list.choose(name) }, name);
  return filled(list, {}, names.map(tab));
}

const rounded = (value) => Number(value.toPrecision(3)).toLocaleString("en", { maximumFractionDigits: 6 });
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${(100 * (share || 0)).toFixed(1)}%`;
/** Billions in a second. */
const rate = (count, milliseconds) => (milliseconds ? count / milliseconds / 1e6 : 0);

function duration(milliseconds) {
  if (milliseconds >= 1000) return `${rounded(milliseconds / 1000)} s`;
  return milliseconds >= 1 ? `${rounded(milliseconds)} ms` : `${rounded(milliseconds * 1000)} µs`;
}

function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 3);
  return `${rounded(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB"][power]}`;
}

/** The same for all the calls of one kernel. Neighbours differ by the golden angle. */
const colourOf = (call) =>
  call ? `hsl(${(210 + 137.5 * report.kernels.indexOf(call.kernel)) % 360} 58% 62%)` : "#afb8c1";
