"use strict";
// Text from a model or a user enters the page only as text nodes.
const PAGE = 25;
const COLOURS = { forced: "#0072b2", oracle: "#d55e00", probe: "#009e73", reader: "#cc79a7" };

function make(tag, attributes = {}, ...children) {
  const drawn = ["svg", "polyline", "line", "circle", "rect", "text"].includes(tag);
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const spoken = (tag) => tag.replaceAll("_", " ");
const percent = (share) => `${Math.round(100 * share)}%`;
const tint = (p) => (p >= 0.5 ? `rgba(0, 122, 200, ${0.8 * (p - 0.5)})` : `rgba(226, 88, 0, ${0.8 * (0.5 - p)})`);
const textOf = (item) => item.reply.map((piece) => piece.text).join("");

function chart(curves, width) {
  const x = (b) => 40 + ((width - 50) * curves.tokens[b]) / curves.tokens.at(-1);
  const y = (p) => 120 - 110 * p;
  const svg = make("svg", { viewBox: `0 0 ${width} 142`, role: "img", "aria-label": `Probability of ${curves.option}` });
  for (const p of [0, 0.5, ...curves.levels, 1]) {
    const dashes = curves.levels.includes(p) ? "3 3" : "none";
    svg.append(make("line", { x1: 40, x2: width - 10, y1: y(p), y2: y(p), stroke: "#d0d7de", "stroke-dasharray": dashes }));
    if (dashes === "none") svg.append(make("text", { x: 34, y: y(p) + 4, "text-anchor": "end" }, percent(p)));
  }
  svg.append(make("text", { x: 40, y: 137 }, "0"));
  svg.append(make("text", { x: width - 10, y: 137, "text-anchor": "end" }, `${curves.tokens.at(-1)} tokens`));
  if (curves.point !== null) {
    const [from, to] = curves.interval.map(x);
    svg.append(make("rect", { x: from, width: to - from, y: y(1), height: 110, fill: "#e69f00", opacity: 0.15 }));
    const at = x(curves.point);
    svg.append(make("line", { x1: at, x2: at, y1: y(1), y2: y(0), stroke: "#e69f00", "stroke-width": 2 }));
  }
  for (const [name, chances] of Object.entries(curves.read).reverse()) {
    const points = chances.flatMap((p, b) => (p === null ? [] : `${x(b)},${y(p)}`)).join(" ");
    svg.append(make("polyline", { points, fill: "none", stroke: COLOURS[name] ?? "#56b4e9", "stroke-width": name === "forced" ? 2.2 : 1 }));
  }
  for (const [b, [hits, total]] of Object.entries(curves.resampled)) {
    svg.append(make("circle", { cx: x(b), cy: y(hits / total), r: 4 }));
  }
  return svg;
}

function reply(item, instrument) {
  const curves = item.curves;
  const point = () => make("span", { class: "mark point" }, "settled from here");
  const node = make("div", { class: "text reply", dir: "auto" });
  if (curves?.point === 0) node.append(point());
  item.reply.forEach((piece, n) => {
    if (piece.commits) node.append(make("span", { class: "mark" }, "first commitment"));
    const span = make("span", { class: piece.think ? "piece think" : "piece" }, piece.text);
    node.append(span);
    if (!curves || piece.at >= curves.tokens.length) return;
    const readings = Object.entries(curves.read).map(([name, chances]) => 
      `${name} ${chances[piece.at] === null ? "no reading" : percent(chances[piece.at])}`);
    if (curves.resampled[piece.at]) readings.push(`resampled ${curves.resampled[piece.at].join("/")}`);
    span.title = `Boundary ${piece.at}: ${readings.join(", ")}`;
    const drawn = curves.resampled[piece.at];
    const chance = instrument === "resampled" ? drawn && drawn[0] / drawn[1] : curves.read[instrument][piece.at];
    if (typeof chance === "number") span.style.background = tint(chance);
    span.classList.toggle("differs", curves.disagreements.includes(piece.at));
    if (piece.at === curves.point && item.reply[n + 1]?.at !== piece.at) node.append(point());
  });
  return node;
}

function timeline(item, width) {
  const curves = item.curves;
  const names = Object.keys(curves.read);
  const verdict = curves.verdict ? `Verdict: ${curves.verdict}.` : `No verdict, as ${curves.why}.`;
  const about = curves.point === null ? verdict :
    `${verdict} Settled from boundary ${curves.point} (range ${curves.interval.join(" to ")}); the reasoning ends at ` +
    `${curves.last_of_reasoning}, and ${percent(curves.share_after)} of it came after.`;
  const measures = Object.keys(curves.resampled).length ? [...names, "resampled"] : names;
  const choice = make("select", {}, ...measures.map((name) => make("option", {}, name)));
  const holder = make("div", {}, reply(item, measures[0]));
  choice.onchange = () => holder.replaceChildren(reply(item, choice.value));
  const keys = names.map((name) => make("span", { style: `color: ${COLOURS[name]}` }, `\u2014 ${name}`));
  if (Object.keys(curves.resampled).length) keys.push(make("span", {}, "\u25cf resampled"));
  const scale = [make("span", {}, "0%", make("span", { class: "scale" }), `100% ${curves.option}`)];
  if (curves.disagreements.length) scale.push(make("span", { class: "differs" }, "instruments disagree"));
  return [
    make("h3", {}, `Probability of ${curves.option} after each sentence`), make("p", {}, about), chart(curves, width),
    make("div", { class: "legend quiet" }, ...keys), make("h3", {}, "Reply"),
    make("div", { class: "legend quiet" }, make("label", {}, "Colour by", choice), ...scale), holder,
  ];
}

function record(item) {
  const badges = item.badges.map((text) => make("span", { class: "badge" }, text));
  const opening = make("span", { class: "opening quiet" }, textOf(item).slice(0, 200));
  const node = make("details", { class: "record" }, make("summary", {}, make("span", { class: "key" }, item.key), ...badges, opening));
  const text = (words) => make("div", { class: "text", dir: "auto" }, words);
  node.addEventListener("toggle", () => {
    node.append(...item.before.flatMap(([title, words]) => [make("h3", {}, title), text(words)]));
    node.append(...(item.curves ? timeline(item, Math.min(800, node.clientWidth)) : [make("h3", {}, "Reply"), reply(item)]));
    node.append(...item.after.map(([title, words]) => make("details", { class: "table" }, make("summary", {}, title), text(words))));
  }, { once: true });
  return node;
}

for (const article of document.querySelectorAll("article")) {
  const part = (name) => article.querySelector(`.records ${name}`);
  const { facets, items } = JSON.parse(part("script").textContent);
  const search = make("input", { type: "search" });
  const selects = {};
  let wanted = {};
  let found = [];

  const more = () => {
    const shown = part(".list").children.length;
    part(".list").append(...found.slice(shown, shown + PAGE).map(record));
    part(".more").hidden = part(".list").children.length >= found.length;
  };
  const show = () => {
    const words = search.value.toLowerCase();
    const rules = Object.entries(wanted).map(([tag, values]) => [tag, [values].flat()]);
    found = items.filter((item) => rules.every(([tag, values]) => values.includes(item.tags[tag])) &&
      (!words || `${item.key} ${textOf(item)}`.toLowerCase().includes(words)));
    for (const [tag, select] of Object.entries(selects)) select.value = typeof wanted[tag] === "string" ? wanted[tag] : "";
    const chips = rules.map(([tag, values]) => {
      const chip = make("button", { type: "button", title: "Remove this filter" }, `${spoken(tag)}: ${values.join(", ")} \u00d7`);
      chip.onclick = () => { delete wanted[tag]; show(); };
      return chip;
    });
    part(".count").replaceChildren(`${found.length} of ${items.length}`, ...chips);
    part(".list").replaceChildren();
    more();
    if (found.length === 1) part(".record").open = true;
  };

  for (const tag of facets) {
    const values = [...new Set(items.map((item) => item.tags[tag]).filter(Boolean))].sort();
    if (values.length < 2) continue;
    const select = make("select", { name: tag }, make("option", { value: "" }, "any"), ...values.map((value) => make("option", { value }, value)));
    select.onchange = () => { if (select.value) wanted[tag] = select.value; else delete wanted[tag]; show(); };
    selects[tag] = select;
    part(".filters").append(make("label", {}, spoken(tag), select));
  }
  part(".filters").append(make("label", {}, "text", search));
  part(".filters").onsubmit = (event) => event.preventDefault();
  search.oninput = show;
  part(".more").onclick = more;
  article.addEventListener("click", (event) => {
    if (!event.target.dataset.behind) return;
    event.preventDefault();
    wanted = JSON.parse(event.target.dataset.behind);
    search.value = "";
    show();
    article.querySelector(".records").scrollIntoView();
  });
  show();
}
