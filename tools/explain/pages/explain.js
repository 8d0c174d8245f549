// Plays one or two timelines on one simulated clock.
"use strict";

/** @type {{collective: string, ranks: number, algorithms: string[], timelines: Timeline[]}} */
const data = pageData();
const NOBODY = "nothing";
const ROUNDING = 1e-9;

/** @typedef {{bytes: number, latency: number, bandwidth: number}} Network */

/** @returns {Network} */
function chosenNetwork() {
  const oneTwoFive = (/** @type {string} */ id) => [1, 2, 5][byId(id).valueAsNumber % 3] * 10 ** Math.floor(byId(id).valueAsNumber / 3);
  return { bytes: 2 ** byId("size").valueAsNumber, latency: oneTwoFive("latency") / 1e7, bandwidth: oneTwoFive("bandwidth") * 1e8 };
}

/** As `tutti simulate --closed-form` gives it: the best of all tile sizes, from the finest to whole blocks. @param {Timeline} timeline @param {Network} network */
function secondsOf(timeline, { bytes, latency, bandwidth }) {
  const block = bytes / timeline.blocks;
  const time = (/** @type {number[]} */ [hops, members], /** @type {number} */ tiles, /** @type {number} */ length) =>
    tiles * hops * latency + (members * length) / bandwidth;
  const inTilesOf = (/** @type {number} */ tile) => {
    const tiles = Math.ceil(block / tile);
    const later = Math.ceil(tiles / timeline.stripes) - 1;
    const chain = time(timeline.firstTile, 1, tile) + time(timeline.laterTile, later, Math.min(later * tile, block - tile));
    return Math.max(chain, time(timeline.busiest, tiles, block));
  };
  let best = inTilesOf(block);
  for (let tile = timeline.tile; tile < block; tile *= 2) best = Math.min(best, inTilesOf(tile));
  return best;
}

/** One algorithm's card. */
class Side {
  /** @param {Timeline} timeline @param {number} hue */
  constructor(timeline, hue) {
    this.timeline = timeline;
    this.hue = hue;
    this.stage = new Stage(timeline);
    this.seconds = 0;
    /** When each round ends, the start being round 0. @type {number[]} */
    this.ends = [];
    this.shown = -1;
    this.status = html("span", { class: "soft status" });
    this.total = html("output", { class: "total" });
    this.bar = html("div", { style: `background: ${hueOf(hue)}` });
    this.track = html("div", { class: "track" }, this.bar);
    this.sends = html("p", { class: "soft sends" });
    this.buffers = html("table", { class: "buffers" });
    this.element = html("section", { class: "card side" },
      html("div", { class: "row" }, html("h2", {}, timeline.algorithm), this.status, this.total),
      this.track, this.stage.element, this.sends, html("div", { class: "scroll" }, this.buffers),
      html("table", { class: "facts" }, ...timeline.facts.map(([name, text]) => html("tr", {}, html("th", {}, name), html("td", {}, text)))));
  }

  /** Shares the time among the rounds, by what the busiest rank sends in each. @param {Network} network */
  time(network) {
    const { ranks, blocks, rounds } = this.timeline;
    let sum = 0;
    const sums = rounds.map(({ sends }) => {
      const sent = range(ranks).map((rank) => sends.filter(([from]) => from === rank).flatMap((send) => send[3]).length);
      return sends.length === 0 ? sum : (sum += network.latency + (Math.max(...sent) * network.bytes) / blocks / network.bandwidth);
    });
    this.seconds = secondsOf(this.timeline, network);
    this.ends = sums.map((each) => (each / sum) * this.seconds);
    this.total.textContent = `${secondsText(this.seconds)} simulated`;
  }

  /** @param {number} done  rounds */
  showAfter(done) {
    const { timeline } = this;
    const next = timeline.rounds[done + 1];
    const held = next ? timeline.rounds[done].held : timeline.result;
    const before = timeline.rounds[Math.max(done - 1, 0)].held;
    this.shown = done;
    this.stage.show(held, next?.sends ?? []);
    this.status.textContent = next ? `round ${done + 1} of ${timeline.rounds.length - 1}` : "done";
    this.sends.textContent = next
      ? next.sends.map(([from, to, , pieces]) => `${from} sends to ${to}: ${pieces.map((number) => timeline.pieces[number].text).join(", ")}`.replaceAll(" ", "\u00a0")).join(" · ")
      : "The output buffers:";
    this.buffers.replaceChildren(...held.map((numbers, rank) => html("tr", {}, html("th", {}, `rank ${rank}`),
      ...bufferOf(timeline, numbers).flatMap((piece, block) => {
        const fresh = piece && !before[rank].some((number) => timeline.pieces[number] === piece);
        const words = piece?.text.split(" ") ?? timeline.pieces.find((other) => other.block === block)?.text.split(" ").fill("·") ?? [];
        return words.map((word) => html("td", { class: fresh ? "new" : "" }, word));
      }))));
  }

  /** @param {number} now @param {number} longest */
  draw(now, longest) {
    const done = this.ends.filter((end) => end <= now * (1 + ROUNDING)).length - 1;
    if (done !== this.shown) this.showAfter(done);
    if (done + 1 < this.ends.length) this.stage.move(Math.max(0, (now - this.ends[done]) / (this.ends[done + 1] - this.ends[done])));
    this.track.style.width = `${(100 * this.seconds) / longest}%`;
    this.bar.style.width = `${Math.min(100, (100 * now) / this.seconds)}%`;
  }
}

/** @type {Side[]} */
let sides = [];
let clock = 0; // as a share of the slower side's time
let goal = 0; // which the clock runs towards
let playing = false;
let lastFrame = 0;
const longest = () => Math.max(...sides.map((side) => side.seconds));

function draw() {
  byId("clock").value = String(clock);
  byId("now").textContent = `${secondsText(clock * longest())} simulated`;
  byId("play").textContent = playing ? "Pause" : "Play";
  for (const side of sides) side.draw(clock * longest(), longest());
}

/** @param {number} frame  milliseconds */
function tick(frame) {
  const rounds = Math.max(...sides.map((side) => side.ends.length - 1));
  const stride = Math.max(0, frame - lastFrame) / (playing ? Math.min(1500 * rounds, 24000) : 500 * rounds);
  lastFrame = frame;
  clock = Math.abs(goal - clock) <= stride ? goal : clock + Math.sign(goal - clock) * stride;
  playing &&= clock !== goal;
  draw();
  if (clock !== goal) requestAnimationFrame(tick);
}

/** @param {number} share */
function jumpTo(share) {
  clock = goal = share;
  playing = false;
  draw();
}

/** @param {number} share */
function runTo(share) {
  if (clock === goal) {
    lastFrame = performance.now();
    requestAnimationFrame(tick);
  }
  goal = share;
}

function togglePlay() {
  if (playing) return jumpTo(clock);
  if (clock === 1) jumpTo(0);
  playing = true;
  runTo(1);
  draw();
}

/** To the nearest end of a round on either side. @param {number} direction */
function step(direction) {
  const from = playing ? clock : goal;
  const ends = sides.flatMap((side) => side.ends.map((end) => end / longest()));
  const beyond = ends.filter((end) => (end - from) * direction > ROUNDING);
  const share = direction > 0 ? Math.min(1, ...beyond) : Math.max(0, ...beyond);
  playing = false;
  (matchMedia("(prefers-reduced-motion: reduce)").matches ? jumpTo : runTo)(share);
}

/** @param {Timeline} timeline @param {Network} network */
function timesOf(timeline, network) {
  return range(241).map((index) => 2 ** (3 + index / 8)).map((bytes) => ({ x: bytes, y: secondsOf(timeline, { ...network, bytes }) }));
}

/** Of the two sides' algorithms, on any number of ranks. @param {number} ranks @param {Network} network */
function crossoverOn(ranks, network) {
  const [first, second] = sides.flatMap(({ timeline: { collective, algorithm } }) =>
    data.timelines.filter((timeline) => timeline.collective === collective && timeline.algorithm === algorithm && timeline.ranks === ranks));
  const found = second && crossover(timesOf(first, network), timesOf(second, network));
  if (!found) return undefined;
  const [below, above] = found.firstWinsBelow ? [first, second] : [second, first];
  return { x: found.x, text: `${below.algorithm} is faster below ${bytesText(found.x)}, and ${above.algorithm} above.` };
}

/** @param {Network} network */
function drawVerdict(network) {
  const [fast, slow] = [...sides].sort((a, b) => a.seconds - b.seconds);
  byId("crossover").hidden = !slow;
  byId("verdict").textContent = "Choose an algorithm to race against";
  if (!slow) return;
  const ratio = slow.seconds / fast.seconds;
  const outcome = ratio < 1.005 ? "they are level" : `${fast.timeline.algorithm} wins, ${ratio.toFixed(2)} times as fast`;
  byId("verdict").textContent = `At ${bytesText(network.bytes)}, ${outcome}`;
  const [here, onEight] = [fast.timeline.ranks, 8].map((ranks) => crossoverOn(ranks, network));
  byId("crossover").textContent = here ? `Crossover: ${here.text}`
    : `On ${fast.timeline.ranks} ranks they do not cross.${onEight ? ` On 8, ${onEight.text}` : ""}`;
}

/** Two sides are drawn against each other, since on a scale of seconds their curves would merge. @param {Network} network */
function drawRace(network) {
  const times = sides.map(({ timeline }) => timesOf(timeline, network));
  const least = (/** @type {number} */ index) => (sides.length > 1 ? Math.min(...times.map((each) => each[index].y)) : 1);
  const curves = sides.map(({ hue }, side) => ({
    hue, dash: hue === 0 ? "none" : "7 4", points: times[side].map(({ x, y }, index) => ({ x, y: y / least(index) })),
  }));
  const axis = sides.length > 1
    ? { title: "Simulated time, as a multiple of the faster one's", logarithmic: false, text: (/** @type {number} */ y) => `${threeDigits(y)}×` }
    : { title: "Simulated time", logarithmic: true, text: secondsText };
  const found = crossoverOn(sides[0].timeline.ranks, network);
  const marks = [{ x: network.bytes, text: "this size" }, ...(found ? [{ x: found.x, text: "crossover" }] : [])];
  byId("race").replaceChildren(chart({ ...axis, height: 280 }, curves, marks));
  byId("race-legend").replaceChildren(...curves.map((curve, index) => legendKey(curve, sides[index].timeline.algorithm)));
}

function retime() {
  const network = chosenNetwork();
  const texts = { size: bytesText(network.bytes), latency: secondsText(network.latency), bandwidth: `${threeDigits(network.bandwidth / 1e9)} GB/s` };
  for (const [id, text] of Object.entries(texts)) {
    byId(`${id}-text`).textContent = text;
    byId(id).setAttribute("aria-valuetext", text);
  }
  for (const side of sides) side.time(network);
  drawRace(network);
  drawVerdict(network);
  draw();
}

/** Fills a menu, and selects the first of `wishes` that it has. @param {string} id @param {string[]} choices @param {string[]} wishes */
function offer(id, choices, wishes) {
  byId(id).replaceChildren(...[...new Set(choices)].map((choice) => html("option", {}, choice)));
  byId(id).value = wishes.find((wish) => choices.includes(wish)) ?? choices[0];
}

/** @param {string[]} algorithms */
function choose(algorithms) {
  const timelines = data.timelines.filter((timeline) => timeline.collective === byId("collective").value && String(timeline.ranks) === byId("ranks").value);
  const names = timelines.map((timeline) => timeline.algorithm);
  offer("first", names, [algorithms[0], "ring"]);
  offer("second", [NOBODY, ...names], [algorithms[1], byId("first").value === "tree" ? "ring" : "tree"]);
  sides = ["first", "second"].flatMap((id, hue) => timelines.filter((timeline) => timeline.algorithm === byId(id).value).map((timeline) => new Side(timeline, hue)));
  const { collective, ranks, purpose } = timelines[0];
  byId("title").textContent = `${collective} on ${ranks} ranks`;
  byId("purpose").textContent = purpose;
  byId("sides").replaceChildren(...sides.map((side) => side.element));
  byId("legend").replaceChildren(...range(ranks).map((rank) =>
    html("span", { class: "key" }, html("span", { class: "swatch", style: `background: ${colourOf(rank, ranks)}` }), `rank ${rank}`)));
  clock = goal = 0;
  playing = false;
  retime();
}

/** Menus, sliders and buttons keep the keys that they use themselves. @param {KeyboardEvent} event */
function onKey(event) {
  const target = /** @type {Element} */ (event.target);
  const taken = event.key === " " ? "select, button" : "select, .sliders input";
  const action = new Map([[" ", togglePlay], ["ArrowRight", () => step(1)], ["ArrowLeft", () => step(-1)],
    ["Home", () => jumpTo(0)], ["End", () => jumpTo(1)]]).get(event.key);
  if (!action || target.matches(taken) || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  action();
}

offer("collective", data.timelines.map((timeline) => timeline.collective), [data.collective]);
offer("ranks", data.timelines.map((timeline) => String(timeline.ranks)), [String(data.ranks)]);
for (const id of ["collective", "ranks", "first", "second"]) {
  byId(id).addEventListener("change", () => choose([byId("first").value, byId("second").value]));
}
for (const id of ["size", "latency", "bandwidth"]) byId(id).addEventListener("input", retime);
byId("clock").addEventListener("input", () => jumpTo(byId("clock").valueAsNumber));
byId("play").addEventListener("click", togglePlay);
byId("back").addEventListener("click", () => step(-1));
byId("forward").addEventListener("click", () => step(1));
document.addEventListener("keydown", onKey);
choose(data.algorithms);
