// The graph at each stage: its sheets, which Python has drawn, with pan and zoom.

const LEAST_ZOOM = 0.01, MOST_ZOOM = 3;

/** Moves the view box of the picture in `canvas`. `x` and `y` are the point in the middle. */
class Camera {
  x = 0; y = 0; zoom = 1;
  hasDragged = false;

  constructor(canvas) {
    this.canvas = canvas;
    new ResizeObserver(() => this.apply()).observe(canvas);
    canvas.addEventListener("wheel", (event) => this.turnWheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => {
      this.grip = { x: event.clientX, y: event.clientY };
      this.hasDragged = false;
    });
    window.addEventListener("pointermove", (event) => this.drag(event));
    window.addEventListener("pointerup", () => (this.grip = undefined));
  }

  drag({ clientX: x, clientY: y }) {
    if (!this.grip || (!this.hasDragged && Math.hypot(x - this.grip.x, y - this.grip.y) < 4)) return;
    this.pan(this.grip.x - x, this.grip.y - y);
    this.grip = { x, y };
    this.hasDragged = true;
  }

  turnWheel(event) {
    event.preventDefault();
    if (!event.ctrlKey && !event.metaKey) return this.pan(event.deltaX, event.deltaY);
    const box = this.canvas.getBoundingClientRect();
    const right = event.clientX - box.x - box.width / 2;
    const down = event.clientY - box.y - box.height / 2;
    this.pan(right, down); // so that the point under the pointer stays there
    this.scale(Math.exp(-Math.max(-50, Math.min(event.deltaY, 50)) / 200));
    this.pan(-right, -down);
  }

  pan(right, down) {
    this.look(this.x + right / this.zoom, this.y + down / this.zoom, this.zoom);
  }

  scale(factor) {
    this.look(this.x, this.y, this.zoom * factor);
  }

  look(x, y, zoom) {
    Object.assign(this, { x, y, zoom: Math.max(LEAST_ZOOM, Math.min(zoom, MOST_ZOOM)) });
    this.apply();
  }

  apply() {
    const [width, height] = [this.canvas.clientWidth / this.zoom, this.canvas.clientHeight / this.zoom];
    const box = [this.x - width / 2, this.y - height / 2, width, height];
    this.canvas.firstChild?.setAttribute("viewBox", box.join(" "));
  }
}

class GraphView {
  canvas = html("div", { class: "canvas", onclick: (event) => this.click(event) });
  camera = new Camera(this.canvas);
  stages = tabs(report.graphs.map((graph) => graph.name), (name) => this.changeStage(name));
  parts = html("select", { "aria-label": "Part", onchange: () => this.open(this.graph, this.parts.selectedIndex) });
  found = new Set();

  constructor() {
    const hint = { title: "Scroll or drag to move. Hold Ctrl and scroll to zoom." };
    const zooms = [
      filled(button("−", () => this.camera.scale(1 / 1.4)), { "aria-label": "Zoom out", ...hint }, []),
      filled(button("+", () => this.camera.scale(1.4)), { "aria-label": "Zoom in", ...hint }, []),
      button("Fit", () => this.fit()),
    ];
    const spring = html("span", { class: "spring" });
    this.element = html("div", { class: "view" },
      html("div", { class: "toolbar" }, this.stages, spring, this.parts, zooms), this.canvas);
  }

  follow() {
    const { node } = selection;
    if (node) this.reveal(node);
    else if (!this.graph) this.open(fused, 0);
    this.mark();
  }

  /** The selection moves to its counterpart, if it has one. */
  changeStage(name) {
    const graph = report.graphs.find((each) => each.name === name);
    const counterpart = selection.node && nodesFrom(selection.node.origins, graph)[0];
    if (counterpart) selectNode(counterpart);
    else this.open(graph, 0);
  }

  open(graph, sheet) {
    Object.assign(this, { graph, sheet });
    this.stages.mark(graph.name);
    refill(this.parts, graph.sheets.map(({ title }, at) => html("option", {}, at ? title : "folded: click a part")));
    this.parts.selectedIndex = sheet;
    this.parts.hidden = graph.sheets.length === 1;
    const parsed = new DOMParser().parseFromString(texts[graph.sheets[sheet].svg], "image/svg+xml");
    const picture = parsed.documentElement;
    [this.width, this.height] = ["width", "height"].map((side) => Number(picture.getAttribute(side)));
    this.canvas.replaceChildren(picture);
    this.shapes = new Map([...picture.querySelectorAll("[data-node]")].map(
      (shape) => [graph.nodes[shape.dataset.node], shape]));
    if (report.run) this.showTimes();
    const zoom = Math.max(0.6, Math.min(1, this.canvas.clientWidth / this.width));
    const middle = Math.min(this.height, this.canvas.clientHeight / zoom) / 2;
    const first = picture.querySelector(".node");
    const isWide = first && this.width * zoom > this.canvas.clientWidth + 1;
    this.camera.look(isWide ? this.middleOf(first).x : this.width / 2, middle, zoom);
    this.mark();
  }

  showTimes() {
    const longest = most(report.calls, (call) => call.milliseconds) || 1;
    for (const [{ call }, shape] of this.shapes) {
      if (!call) continue;
      const box = shape.querySelector("rect"), heat = call.milliseconds / longest;
      const x = box.x.baseVal.value + box.width.baseVal.value - 9;
      box.style.fill = `color-mix(in srgb, #ffbe8a ${100 * heat}%, #fff)`;
      shape.append(svg("text", { class: "time", x, y: shape.lastChild.getAttribute("y") }, duration(call.milliseconds)));
    }
  }

  fit() {
    const zoom = Math.min(1, this.canvas.clientWidth / this.width, this.canvas.clientHeight / this.height);
    this.camera.look(this.width / 2, this.height / 2, zoom);
  }

  middleOf(shape) {
    const box = shape.getBoundingClientRect(), view = this.canvas.getBoundingClientRect();
    const { x, y, zoom } = this.camera;
    return {
      x: x + (box.x + box.width / 2 - view.x - view.width / 2) / zoom,
      y: y + (box.y + box.height / 2 - view.y - view.height / 2) / zoom,
    };
  }

  reveal(node) {
    if (this.graph !== node.graph || this.sheet !== node.sheet) this.open(node.graph, node.sheet);
    this.camera.apply();
    const shape = this.shapes.get(node);
    const box = shape.getBoundingClientRect(), view = this.canvas.getBoundingClientRect();
    const isInView = box.top > view.top && box.bottom < view.bottom && box.left > view.left && box.right < view.right;
    const { x, y } = this.middleOf(shape);
    if (!isInView || this.camera.zoom < 0.5) this.camera.look(x, y, Math.max(this.camera.zoom, 0.9));
  }

  mark() {
    const { node: chosen } = selection;
    for (const [node, shape] of this.shapes ?? []) {
      shape.classList.toggle("selected", node === chosen);
      shape.classList.toggle("found", this.found.has(node));
    }
    for (const edge of this.canvas.querySelectorAll(".edge")) {
      const touches = chosen?.graph === this.graph && edge.dataset.ends.split(" ").includes(`${chosen.number}`);
      edge.classList.toggle("selected", touches);
    }
  }

  click(event) {
    const shape = event.target.closest(".node");
    if (!shape || this.camera.hasDragged) return;
    if (shape.dataset.sheet) this.open(this.graph, Number(shape.dataset.sheet));
    else selectNode(this.graph.nodes[shape.dataset.node]);
  }
}
