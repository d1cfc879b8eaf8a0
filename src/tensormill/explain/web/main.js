// Puts the page together.

let views, passesView;

function headline() {
  const scheduling = report.kernels.flatMap((kernel) => kernel.passes);
  const operators = fused && report.graphs[0].nodes.filter(({ kind }) => !["input", "output"].includes(kind));
  return [
    fused && figure(operators.length.toLocaleString("en"), "operators"),
    figure(report.calls.length.toLocaleString("en"), "kernel calls"),
    figure(report.kernels.length.toLocaleString("en"), "distinct kernels"),
    report.run && figure(duration(report.run.milliseconds), report.run.peaks ? `a run, ${counted(report.run.threads, "thread")}` : "a run"),
    report.memory && figure(size(report.memory.bytes), "arena"),
    fused && figure(duration(1000 * sum([...report.passes, ...scheduling], (pass) => pass.seconds)), "in passes"),
  ];
}

async function start() {
  await unpackTexts();
  document.getElementById("target").textContent = `${report.target} · tensormill ${report.version}`;
  refill(document.getElementById("figures"), headline());
  passesView = fused && new PassesView();
  const all = {
    Graph: fused && new GraphView(),
    Kernels: new KernelsView(),
    Time: new TimeView(),
    Memory: report.memory && new MemoryView(),
    Passes: passesView,
  };
  const names = Object.keys(all).filter((name) => all[name]);
  views = tabs(names, (name) => {
    views.current = all[name];
    inspector.hidden = Boolean(views.current.isWide);
    document.getElementById("stage").replaceChildren(views.current.element);
    views.current.follow();
  });
  document.getElementById("views").replaceWith(views);
  followers.push(() => views.current.follow());
  views.choose(names[0]);
  select();
  startSearch(all.Graph);
}

start();
