// Draws a timeline's ranks in the shape that its messages give them, and moves blocks between them.
"use strict";

/**
 * @typedef {{block: number, from: number, text: string}} Piece  `from` has a bit for each contributor.
 * @typedef {[from: number, to: number, channel: number, pieces: number[]]} Send
 * @typedef {{collective: string, algorithm: string, family: string, purpose: string, sums: boolean, ranks: number,
 *   perHost: number, root: number, blocks: number, tile: number, firstTile: number[], laterTile: number[],
 *   busiest: number[], stripes: number,
 *   facts: string[][], pieces: Piece[], rounds: {sends: Send[], held: number[][]}[], result: number[][]}} Timeline
 * @typedef {{x: number, y: number}} Spot
 * @typedef {{channel?: number, spots: Spot[], room: Spot, columns: number[]}} Figure  All ranks, once.
 */

const STAGE = { x: 640, y: 400 };

/** Past eight ranks, a ramp from dark to light, which needs no sense of hue. @param {number} rank @param {number} ranks */
function colourOf(rank, ranks) {
  const share = rank / (ranks - 1);
  return ranks <= 8 ? hueOf(rank) : `oklch(${0.42 + 0.48 * share} 0.14 ${300 - 200 * share})`;
}

/** What stands in each column of a rank's buffer. @param {Timeline} timeline @param {number[]} held @returns {(Piece | undefined)[]} */
function bufferOf(timeline, held) {
  const pieces = held.map((number) => timeline.pieces[number]);
  return timeline.collective === "all_to_all" ? pieces : range(timeline.blocks).map((block) => pieces.find((piece) => piece.block === block));
}

/** @param {Timeline} timeline @returns {Figure} */
function circleOf({ ranks, blocks, perHost }) {
  const gap = perHost < ranks ? 0.5 : 0;
  const turn = ranks + gap * Math.ceil(ranks / perHost);
  const side = Math.min(112, Math.max(660 / turn, Math.min(56, 820 / turn)));
  const spots = range(ranks).map((rank) => {
    const start = gap > 0 || ranks === 2 || ranks === 4 ? -Math.PI * (0.5 + (gap > 0 ? perHost - 1 : 1) / turn) : -Math.PI / 2;
    const angle = start + (2 * Math.PI * (rank + gap * Math.floor(rank / perHost))) / turn;
    return { x: STAGE.x / 2 + 255 * Math.cos(angle), y: STAGE.y / 2 + (STAGE.y / 2 - side * 0.4 - 8) * Math.sin(angle) };
  });
  return { spots, room: { x: side * (ranks <= 4 ? 1.4 : 1.25), y: side * 0.8 }, columns: range(blocks) };
}

/**
 * The ranks as a tree within a strip of the stage, if these messages make one.
 * @param {Timeline} timeline @param {Send[]} sends @param {number} left @param {number} width @returns {Figure | undefined}
 */
function treeOf(timeline, sends, left, width) {
  const edges = new Set(sends.map(([from, to]) => `${Math.min(from, to)} ${Math.max(from, to)}`));
  if (edges.size !== timeline.ranks - 1) return undefined;
  // The top of a tree that sums is the first to send out a complete sum.
  const top = sends.find((send) => timeline.pieces[send[3][0]].from === 2 ** timeline.ranks - 1)?.[0] ?? timeline.root;
  /** @type {Spot[]} */
  const spots = [];
  let leaves = 0;
  const place = (/** @type {number} */ rank, /** @type {number} */ depth) => {
    const spot = (spots[rank] = { x: 0, y: depth });
    const children = range(timeline.ranks).map((ahead) => (rank + ahead) % timeline.ranks)
      .filter((other) => !spots[other] && edges.has(`${Math.min(rank, other)} ${Math.max(rank, other)}`));
    for (const child of children) place(child, depth + 1);
    spot.x = children.length > 0 ? (spots[children[0]].x + spots[children[children.length - 1]].x) / 2 : leaves++;
  };
  place(top, 0);
  if (Object.keys(spots).length < timeline.ranks) return undefined;
  const pitch = { x: width / leaves, y: STAGE.y / (Math.max(...spots.map((spot) => spot.y)) + 1) };
  const carried = new Set(sends.flatMap((send) => send[3].map((number) => timeline.pieces[number].block)));
  return {
    channel: sends[0][2], room: { x: Math.min(pitch.x - 5, 140), y: Math.min(pitch.y * 0.66, 90) },
    spots: spots.map(({ x, y }) => ({ x: left + (x + 0.5) * pitch.x, y: (y + 0.5) * pitch.y })),
    columns: width < STAGE.x ? [...carried].sort((a, b) => a - b) : range(timeline.blocks),
  };
}

/** A tree for each channel, or else one circle. @param {Timeline} timeline @returns {Figure[]} */
function figuresOf(timeline) {
  const sends = timeline.rounds.flatMap((round) => round.sends);
  const channels = [...new Set(sends.map((send) => send[2]))].sort();
  const width = (STAGE.x - 24 * (channels.length - 1)) / channels.length;
  const trees = channels.flatMap((channel, index) =>
    treeOf(timeline, sends.filter((send) => send[2] === channel), index * (width + 24), width) ?? []);
  const isForest = timeline.family === "tree" && timeline.collective !== "all_to_all" && trees.length === channels.length;
  return isForest ? trees : [circleOf(timeline)];
}

/** How to set out cells as large as the room allows. @param {number} count @param {Spot} room */
function gridFor(count, room) {
  const grids = range(count).map((index) => {
    const [across, down] = [index + 1, Math.ceil(count / (index + 1))];
    return { across, down, size: Math.min(room.x / across, room.y / down, 34) };
  });
  return grids.reduce((best, grid) => (grid.size > best.size || (grid.size === best.size && grid.down < best.down) ? grid : best));
}

/** Cells, centred on the origin. @param {Timeline} timeline @param {(Piece | undefined)[]} pieces @param {ReturnType<typeof gridFor>} grid */
function cellsOf(timeline, pieces, { across, down, size }) {
  return pieces.map((piece, index) => {
    const side = size - Math.min(4, size / 6);
    const cell = svg("g", { transform: `translate(${((index % across) - (across - 1) / 2) * size - side / 2} ${(Math.floor(index / across) - (down - 1) / 2) * size - side / 2})` },
      svg("rect", { width: side, height: side, class: "well" }));
    if (!piece) return cell;
    const stripe = timeline.sums ? side / timeline.ranks : side;
    for (const rank of range(timeline.ranks).filter((each) => (piece.from >>> each) & 1)) {
      cell.append(svg("rect", { x: timeline.sums ? rank * stripe : 0, width: stripe, height: side, fill: colourOf(rank, timeline.ranks) }));
    }
    if (!timeline.sums && side >= 15 && timeline.blocks > 1) {
      const label = timeline.collective === "all_to_all" ? piece.block % timeline.ranks : piece.block;
      cell.append(svg("text", { x: side / 2, y: side / 2 + 4, "text-anchor": "middle", class: "label" }, String(label)));
    }
    cell.append(svg("title", {}, piece.text));
    return cell;
  });
}

class Stage {
  /** @param {Timeline} timeline */
  constructor(timeline) {
    this.timeline = timeline;
    this.element = svg("svg", { viewBox: `0 0 ${STAGE.x} ${STAGE.y}`, role: "img", "aria-label": `The ranks of ${timeline.algorithm}` });
    this.figures = figuresOf(timeline).map((figure) => {
      const grid = gridFor(figure.columns.length, { x: figure.room.x - 8, y: figure.room.y - 22 });
      const half = { x: Math.max(grid.across * grid.size + 8, Math.min(figure.room.x, 54)) / 2, y: (grid.down * grid.size + 22) / 2 };
      return { ...figure, grid, half };
    });
    /** @type {{element: SVGElement, along: (share: number) => Spot}[]} */
    this.messages = [];
  }

  /** The way from one box's edge to the other's. Round a circle it bows, so that the way back is another. @param {Send} send */
  route([from, to, channel]) {
    const { spots, half, channel: own } = this.figures.find((figure) => figure.channel === channel) ?? this.figures[0];
    const [start, end] = [spots[from], spots[to]];
    const bow = own === undefined ? 0.3 * Math.min(2 / this.timeline.ranks, 0.4) : 0;
    const bend = { x: (start.x + end.x) / 2 + (end.y - start.y) * bow, y: (start.y + end.y) / 2 - (end.x - start.x) * bow };
    const [a, b] = [start, end].map((spot) => {
      const [dx, dy] = [bend.x - spot.x, bend.y - spot.y];
      const reach = Math.min((half.x + 2) / Math.abs(dx), (half.y + 2) / Math.abs(dy), 0.95);
      return { x: spot.x + dx * reach, y: spot.y + dy * reach };
    });
    const mix = (/** @type {number} */ t, /** @type {"x" | "y"} */ axis) =>
      (1 - t) ** 2 * a[axis] + 2 * t * (1 - t) * bend[axis] + t ** 2 * b[axis];
    return {
      d: `M${a.x} ${a.y}Q${bend.x} ${bend.y} ${b.x} ${b.y}`,
      tip: `translate(${b.x} ${b.y}) rotate(${(Math.atan2(b.y - bend.y, b.x - bend.x) * 180) / Math.PI})`,
      along: (/** @type {number} */ t) => ({ x: mix(t, "x"), y: mix(t, "y") }),
    };
  }

  /** A band behind each host's ranks. */
  hosts() {
    const { ranks, perHost } = this.timeline;
    const { spots, half, channel } = this.figures[0];
    if (perHost >= ranks || channel !== undefined) return [];
    return range(Math.ceil(ranks / perHost)).map((host) => {
      const own = spots.slice(host * perHost, (host + 1) * perHost);
      const points = [own[0], ...own].map(({ x, y }) => `${x},${y}`).join(" ");
      return svg("polyline", { points, class: "host", "stroke-width": 2 * Math.max(half.x, half.y) + 14, "stroke-linejoin": "round" });
    });
  }

  /** @param {number[][]} held  by rank @param {Send[]} sends  those that are next to move */
  show(held, sends) {
    const { timeline } = this;
    const links = new Set(timeline.rounds.flatMap((round) => round.sends.map((send) => this.route(send).d)));
    const routes = sends.map((send) => this.route(send));
    const boxes = this.figures.flatMap(({ spots, columns, grid, half }) => spots.map(({ x, y }, rank) => {
      const buffer = bufferOf(timeline, held[rank]);
      return svg("g", { transform: `translate(${x} ${y})`, class: "rank" },
        svg("rect", { x: -half.x, y: -half.y, width: 2 * half.x, height: 2 * half.y, rx: 7, class: "box" }),
        svg("text", { y: 14 - half.y, "text-anchor": "middle", class: "strong" }, half.x >= 27 ? `rank ${rank}` : String(rank)),
        svg("g", { transform: "translate(0 7)" }, ...cellsOf(timeline, columns.map((column) => buffer[column]), grid)));
    }));
    this.messages = sends.map((send, index) => {
      const grid = gridFor(send[3].length, { x: 64, y: 44 });
      grid.size = Math.min(grid.size, 26, this.figures[0].grid.size * 1.3);
      const [width, height] = [grid.across * grid.size + 3, grid.down * grid.size + 3];
      const element = svg("g", { class: "moving" }, svg("rect", { x: -width / 2, y: -height / 2, width, height, rx: 4, class: "message" }),
        ...cellsOf(timeline, send[3].map((number) => timeline.pieces[number]), grid));
      return { element, along: routes[index].along };
    });
    this.element.replaceChildren(...this.hosts(), ...[...links].map((d) => svg("path", { d, class: "edge" })),
      ...routes.flatMap(({ d, tip }) => [svg("path", { d, class: "edge busy" }), svg("path", { d: "M1 0-8 4v-8z", transform: tip, class: "tip" })]),
      ...boxes, ...this.messages.map((message) => message.element));
  }

  /** @param {number} share  of the round that has passed */
  move(share) {
    for (const { element, along } of this.messages) {
      const { x, y } = along(share * share * (3 - 2 * share));
      filled(element, { transform: `translate(${x} ${y})`, opacity: Math.min(1, 12 * share, 12 * (1 - share)) }, []);
    }
  }
}
