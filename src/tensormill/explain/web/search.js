// Search by a node's name in the model, an operator, a kernel or a shape. Every word must occur.

const MOST_MATCHES = 60;

function startSearch(graphView) {
  const field = document.getElementById("search"), list = document.getElementById("matches");
  const entry = (node, call) => {
    const title = node?.title ?? call.name, { origins } = node ?? call;
    const key = [title, ...origins, node?.result, node?.variable].join(" ").toLowerCase();
    return { node, call, title, origins, key };
  };
  const entries = fused
    ? report.graphs.flatMap((graph) => graph.nodes.map((node) => entry(node, node.call)))
    : report.calls.map((call) => entry(undefined, call));
  let shown = [], current = 0;

  function choose({ node, call }) {
    list.hidden = true;
    if (!call || views.current.isWide) views.choose("Graph");
    select(node, call);
  }

  function update() {
    const words = field.value.toLowerCase().split(" ").filter(Boolean);
    const matches = words.length ? entries.filter(({ key }) => words.every((word) => key.includes(word))) : [];
    // The stage on view comes first, and the model's own nodes next.
    const rank = ({ node }) => (node?.graph === graphView?.graph ? 0 : 1);
    shown = matches.toSorted((a, b) => rank(a) - rank(b)).slice(0, MOST_MATCHES);
    const rows = shown.map((match) => html("button", { onmousedown: () => choose(match) },
      html("b", {}, match.title),
      html("span", { class: "faint" }, [match.node?.graph.name, match.origins.join(", ")].filter(Boolean).join(" · "))));
    const more = matches.length - shown.length;
    refill(list, rows, (more > 0 || !shown.length) && remark(more ? `and ${more} more` : "Nothing matches."));
    list.hidden = !words.length;
    moveTo(0);
    if (!graphView) return;
    graphView.found = new Set(matches.map(({ node }) => node));
    graphView.mark();
  }

  function moveTo(position) {
    current = Math.max(0, Math.min(position, shown.length - 1));
    [...list.children].forEach((row, at) => row.classList.toggle("current", at === current && at < shown.length));
    list.children[current]?.scrollIntoView({ block: "nearest" });
  }

  const keys = {
    ArrowDown: () => ((list.hidden = !shown.length), moveTo(current + 1)),
    ArrowUp: () => moveTo(current - 1),
    Enter: () => shown.length && choose(shown[current]),
  };
  field.addEventListener("input", update);
  field.addEventListener("focus", update);
  field.addEventListener("blur", () => (list.hidden = true));
  field.addEventListener("keydown", (event) => event.key in keys && (event.preventDefault(), keys[event.key]()));
  window.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === field) return;
    event.preventDefault();
    field.select();
  });
}
