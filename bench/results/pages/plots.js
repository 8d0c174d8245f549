// Draws runs of `tutti bench`. Their times are in microseconds.
"use strict";

/**
 * @typedef {{title: string, requested: string, algorithm: string, bytes: number, time: number, fastest: number,
 *   slowest: number, model: number, busbw: number, wrong: number}} Row
 * @typedef {{name: string, host: string, label: string, date: string, memory: string, ranks: number,
 *   prices: Record<string, number[]>, rows: Row[]}} Run
 * @typedef {{name: string, requested: string, run: number, hue: number, rows: Row[]}} Series
 */

/** @type {Run[]} */
const runs = pageData();
const allRows = runs.flatMap((run) => run.rows);
const algorithms = [...new Set(allRows.map((row) => row.requested))];
const letterOf = (/** @type {number} */ run) => String.fromCharCode(65 + run);
const prefixOf = (/** @type {number} */ run) => (runs.length > 1 ? `${letterOf(run)}: ` : "");
const microsText = (/** @type {number} */ micros) => secondsText(micros / 1e6);

/** @param {string[]} heads @param {string[][]} rows */
function table(heads, rows) {
  const line = (/** @type {string} */ tag, /** @type {string[]} */ cells) =>
    html("tr", {}, ...cells.map((cell) => html(tag, {}, cell)));
  return html("div", { class: "scroll" }, html("table", {}, line("th", heads), ...rows.map((row) => line("td", row))));
}

/** @param {string} title @returns {Series[]} */
function seriesOf(title) {
  return runs.flatMap(({ rows }, run) => algorithms.map((requested, hue) => ({
    name: prefixOf(run) + requested, requested, run, hue,
    rows: rows.filter((row) => row.title === title && row.requested === requested && row.bytes > 0).sort((a, b) => a.bytes - b.bytes),
  }))).filter((series) => series.rows.length > 0);
}

/** @typedef {(row: Row, micros: number) => number} Height  Where on an axis a row would be, had it taken that long. */
/** @type {Height} */
const asSeconds = (_, micros) => micros / 1e6;
/** @type {Height} */
const asBusBandwidth = (row, micros) => (row.busbw * row.time) / micros;

/** @param {Series} series @param {Height} height @returns {Curve} */
function measured({ name, run, hue, rows }, height) {
  return {
    hue, hollow: run % 2 === 1, dash: ["none", "8 4", "12 3 2 3", "4 3"][run % 4],
    points: rows.map((row) => ({
      x: row.bytes, y: height(row, row.time), low: height(row, row.fastest), high: height(row, row.slowest),
      tip: `${name} (${row.algorithm}), ${bytesText(row.bytes)}: ${microsText(row.time)}, ${threeDigits(row.busbw)} GB/s`,
    })),
  };
}

/** @param {Series} series @param {Height} height @returns {Curve} */
function modelled({ hue, rows }, height) {
  const points = rows.filter((row) => row.model > 0).map((row) => ({ x: row.bytes, y: height(row, row.model) }));
  return { hue, faint: true, dash: "1.5 3.5", points };
}

/** Between each two algorithms of a run. @param {Series[]} all */
function crossoversOf(all) {
  const forced = all.filter((series) => series.requested !== "auto");
  return forced.flatMap((first, index) => forced.slice(index + 1).flatMap((second) => {
    const found = first.run === second.run && crossover(measured(first, asSeconds).points, measured(second, asSeconds).points);
    if (!found) return [];
    const [below, above] = found.firstWinsBelow ? [first, second] : [second, first];
    return [{ x: found.x, text: `${below.name} ‹ ${bytesText(Math.round(found.x))} › ${above.requested}` }];
  }));
}

/** @param {number[]} prices  three within a host, and three between hosts @param {string} prefix */
function pricesText(prices, prefix) {
  return ["within a host", "between hosts"].flatMap((where, index) => {
    const [hop, message, byte] = prices.slice(3 * index);
    return hop + message + byte > 0
      ? [`${prefix}${where}, ${secondsText(hop / 1e9)} a hop, ${secondsText(message / 1e9)} a message and ${threeDigits(byte)} ns a byte`] : [];
  });
}

/** @param {string} title */
function section(title) {
  const all = seriesOf(title);
  const marks = crossoversOf(all);
  const curves = (/** @type {Height} */ height) => [
    ...(byId("model").checked ? all.map((series) => modelled(series, height)) : []),
    ...all.map((series) => measured(series, height)),
  ];
  const wrong = all.flatMap((series) => series.rows).filter((row) => row.wrong > 0).length;
  const prices = runs.flatMap((run, index) => (Object.hasOwn(run.prices, title) ? pricesText(run.prices[title], prefixOf(index)) : []));
  return html("section", { class: "card" },
    html("div", { class: "row" }, html("h2", {}, title), ...all.map((series) => legendKey(measured(series, asSeconds), series.name))),
    html("p", { class: "bad" }, wrong > 0 ? `${wrong} of these rows gave wrong results.` : ""),
    html("div", { class: "pair" },
      chart({ title: "Latency", logarithmic: true, text: secondsText }, curves(asSeconds), marks),
      chart({ title: "Bus bandwidth, GB/s", logarithmic: false, text: threeDigits }, curves(asBusBandwidth), marks.map(({ x }) => ({ x, text: "" })))),
    html("p", { class: "soft crossover" }, marks.length > 0
      ? `Crossover, with the faster algorithm on each side: ${marks.map((mark) => mark.text).join("; ")}.`
      : "No crossover at these sizes."),
    html("p", { class: "soft" }, `Model: ${prices.join("; ")}.`),
    html("details", {}, html("summary", {}, "The numbers"), table(
      ["algorithm", "ran", "size", "time", "fastest", "slowest", "model", "bus GB/s", "wrong"],
      all.flatMap(({ name, rows }) => rows.map((row) => [name, row.algorithm, bytesText(row.bytes),
        ...[row.time, row.fastest, row.slowest, row.model].map(microsText), threeDigits(row.busbw), String(row.wrong)])))));
}

function drawCharts() {
  const titles = new Set(allRows.filter((row) => row.bytes > 0).map((row) => row.title));
  byId("charts").replaceChildren(...[...titles].map(section));
}

byId("runs").append(table(["", "run", "host", "label", "ranks", "memory", "date"],
  runs.map((run, index) => [letterOf(index), run.name, run.host, run.label, String(run.ranks), run.memory, run.date])));
byId("model").checked = runs.length === 1;
byId("model").addEventListener("change", drawCharts);
drawCharts();
