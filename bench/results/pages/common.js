// What both pages use. Text reaches the page only as text nodes, never as markup.
"use strict";

/** @typedef {Record<string, string | number>} Attributes */
/** @typedef {{x: number, y: number, low?: number, high?: number, tip?: string}} Point */
/** @typedef {{points: Point[], hue: number, dash?: string, faint?: boolean, hollow?: boolean}} Curve */
/** @typedef {{x: number, text: string}} Mark */

/** @template {Element} E @param {E} made @param {Attributes} attributes @param {(Node | string)[]} children */
function filled(made, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}

/** @type {(tag: string, attributes?: Attributes, ...children: (Node | string)[]) => HTMLElement} */
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, ...children: (Node | string)[]) => SVGElement} */
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const byId = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (document.getElementById(id));
const pageData = () => JSON.parse(String(byId("data").textContent));
const range = (/** @type {number} */ length) => Array.from({ length }, (_, index) => index);
const hueOf = (/** @type {number} */ index) => `var(--hue${index % 8})`;
const threeDigits = (/** @type {number} */ value) => String(Number(value.toPrecision(value >= 1000 ? 4 : 3)));

/** @param {number} value @param {number} step @param {string[]} units */
function scaled(value, step, units) {
  let unit = 0;
  for (; value >= step * 0.9999 && unit + 1 < units.length; ++unit) value /= step;
  return `${threeDigits(value)} ${units[unit]}`;
}
const bytesText = (/** @type {number} */ bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const secondsText = (/** @type {number} */ seconds) => scaled(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"]);

/**
 * Where one curve of times overtakes another. Noise may make them cross often, so this takes the crossing that
 * best parts the sizes into those that one wins and those that the other does.
 * @param {Point[]} first @param {Point[]} second
 * @returns {{x: number, firstWinsBelow: boolean} | undefined}
 */
function crossover(first, second) {
  const gaps = first.flatMap(({ x, y }) =>
    second.filter((point) => point.x === x).map((point) => ({ x, gap: Math.log(point.y / y) })));
  const total = gaps.reduce((sum, { gap }) => sum + gap, 0);
  let best;
  let widest = 1e-9;
  let below = 0;
  for (const [index, left] of gaps.slice(0, -1).entries()) {
    const right = gaps[index + 1];
    below += left.gap;
    const parted = Math.abs(2 * below - total);
    if (below * (total - below) > -1e-12 || left.gap * right.gap > 0 || left.gap === 0 || parted <= widest) continue;
    widest = parted;
    best = { x: left.x * (right.x / left.x) ** (left.gap / (left.gap - right.gap)), firstWinsBelow: below > 0 };
  }
  return best;
}

/** A shape for each hue, so that colour is never the only difference. @param {Curve} curve @param {number} x @param {number} y */
function marker(curve, x, y) {
  const shapes = ["M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0", "M-3.5-3.5h7v7h-7z", "M0-5 4.5 3.5h-9z", "M0-5 5 0 0 5-5 0z", "M0 5 4.5-3.5h-9z"];
  return svg("path", {
    d: shapes[curve.hue % shapes.length], transform: `translate(${x} ${y})`, stroke: hueOf(curve.hue),
    "stroke-width": 1.5, fill: curve.hollow ? "var(--card)" : hueOf(curve.hue),
  });
}

/** @param {Curve} curve @param {string} points */
function stroke(curve, points) {
  return svg("polyline", {
    points, fill: "none", stroke: hueOf(curve.hue), "stroke-width": curve.faint ? 1.5 : 2.2, "stroke-linejoin": "round",
    "stroke-dasharray": curve.dash ?? "none", class: curve.faint ? "model" : "curve",
  });
}

/** @param {Curve} curve @param {string} name */
function legendKey(curve, name) {
  const sample = svg("svg", { viewBox: "0 0 30 12" }, stroke(curve, "0,6 30,6"));
  if (curve.points[0]?.tip) sample.append(marker(curve, 15, 6));
  return html("span", { class: "key" }, sample, name);
}

/** Round values that cover these. @param {number[]} values @param {boolean} logarithmic */
function ticksFor(values, logarithmic) {
  const most = Math.max(...values) || 1;
  if (logarithmic) {
    const low = Math.floor(Math.log10(Math.min(...values)));
    return range(Math.max(Math.ceil(Math.log10(most)) - low, 1) + 1).map((index) => 10 ** (low + index));
  }
  const decade = 10 ** Math.floor(Math.log10(most / 5));
  const step = decade * ([1, 2, 5].find((factor) => decade * factor * 5 >= most) ?? 10);
  return range(Math.ceil(most / step) + 1).map((index) => index * step);
}

/**
 * Curves against size.
 * @param {{title: string, logarithmic: boolean, text: (y: number) => string, height?: number}} axis
 * @param {Curve[]} curves @param {Mark[]} marks
 */
function chart(axis, curves, marks) {
  const [left, right, top, bottom] = [62, 612, 30, (axis.height ?? 330) - 26];
  const points = curves.flatMap((curve) => curve.points);
  const powers = points.map((point) => Math.log2(point.x));
  const [first, last] = [Math.floor(Math.min(...powers) - 0.01), Math.ceil(Math.max(...powers) + 0.01)];
  const ticks = ticksFor(points.flatMap((point) => [point.low ?? point.y, point.high ?? point.y]), axis.logarithmic);
  const warp = axis.logarithmic ? Math.log : Number;
  const xOf = (/** @type {number} */ x) => left + ((right - left) * (Math.log2(x) - first)) / (last - first);
  const yOf = (/** @type {number} */ y) =>
    bottom - ((bottom - top) * (warp(y) - warp(ticks[0]))) / (warp(ticks[ticks.length - 1]) - warp(ticks[0]));
  const path = (/** @type {Point[]} */ some, /** @type {"y" | "low" | "high"} */ field) =>
    some.map((point) => `${xOf(point.x)},${yOf(point[field] ?? point.y)}`).join(" ");

  const made = svg("svg", { viewBox: `0 0 630 ${bottom + 26}`, role: "img", "aria-label": `${axis.title} against size` },
    svg("text", { x: 0, y: 14, class: "strong" }, axis.title));
  for (const tick of ticks) {
    made.append(svg("line", { x1: left, x2: right, y1: yOf(tick), y2: yOf(tick), class: "grid" }),
      svg("text", { x: left - 8, y: yOf(tick) + 4, "text-anchor": "end" }, axis.text(tick)));
  }
  const stride = [1, 2].find((each) => (last - first) / each <= 8) ?? 5;
  for (let power = Math.ceil(first / stride) * stride; power <= last; power += stride) {
    made.append(svg("line", { x1: xOf(2 ** power), x2: xOf(2 ** power), y1: top, y2: bottom + 4, class: "grid" }),
      svg("text", { x: xOf(2 ** power), y: bottom + 19, "text-anchor": "middle" }, bytesText(2 ** power)));
  }
  for (const curve of curves) {
    if (curve.points[0]?.low !== undefined) {
      const outline = `${path(curve.points, "low")} ${path([...curve.points].reverse(), "high")}`;
      made.append(svg("polygon", { points: outline, fill: hueOf(curve.hue), opacity: 0.2, class: "spread" }));
    }
    made.append(stroke(curve, path(curve.points, "y")));
    for (const { x, y, tip } of curve.points) {
      if (tip) made.append(filled(marker(curve, xOf(x), yOf(y)), {}, [svg("title", {}, tip)]));
    }
  }
  for (const [index, { x, text }] of marks.entries()) {
    const flipped = xOf(x) > (left + right) / 2;
    made.append(svg("line", { x1: xOf(x), x2: xOf(x), y1: top, y2: bottom, class: "mark" }),
      svg("text", { x: xOf(x) + (flipped ? -6 : 6), y: top + 15 * (index + 1), "text-anchor": flipped ? "end" : "start", class: "strong halo" }, text));
  }
  return made;
}
