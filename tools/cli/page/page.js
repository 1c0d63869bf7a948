// Draws a run's summary, as tools/cli/report.cpp makes it. Text enters the page only as text nodes.
"use strict";

const POLL_MS = 1000;
const find = (selector) => document.querySelector(selector);

function fill(element, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}
const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// ---- Numbers ----

const rounded = (value) => String(Number(value.toPrecision(3)));
const plural = (count, word) => `${count} ${word}${count === 1 ? "" : "s"}`;
const ratio = (part, whole) => (whole > 0 ? part / whole : 0);

function scaled(value, units) {
  const [factor, unit] = units.findLast(([least]) => value >= least) ?? units[0];
  return value === 0 ? "0" : `${rounded(value / factor)} ${unit}`;
}
const duration = (seconds) =>
  scaled(seconds, [[1e-6, "µs"], [1e-3, "ms"], [1, "s"], [60, "min"], [3600, "h"]]);
const size = (bytes) =>
  scaled(bytes, ["B", "KiB", "MiB", "GiB", "TiB"].map((unit, power) => [1024 ** power, unit]));
const rate = (bytes) => (bytes === 0 ? "0" : `${size(bytes)}/s`);
const stepsOf = (row) =>
  row.first_step === row.last_step
    ? `step ${row.first_step}`
    : `steps ${row.first_step} to ${row.last_step}`;

function median(values) {
  return [...values].sort((a, b) => a - b)[Math.floor(values.length / 2)] ?? 0;
}

// ---- Axes ----

// `unit` is what the labels count in, so that the ticks are round in it.
function linearAxis(from, to, label, unit = 1, leastStride = 0) {
  const span = to - from || 1;
  const power = unit * 10 ** Math.floor(Math.log10(span / unit / 5));
  const round = [1, 2, 5, 10].map((factor) => factor * power).find((each) => span / each <= 6);
  const stride = Math.max(round, leastStride);
  const first = Math.ceil(Math.max(from, 0) / stride); // a margin may reach below 0
  const ticks = [0, 1, 2, 3, 4, 5, 6].map((i) => (first + i) * stride).filter((at) => at <= to);
  return { ticks, label, place: (value) => (value - from) / span };
}

const timeAxis = (end) => linearAxis(0, end, duration, end > 18000 ? 3600 : end > 300 ? 60 : 1);

function logAxis(least, most, label) {
  const low = Math.floor(Math.log10(Math.max(least, 1e-6)));
  const high = Math.max(Math.ceil(Math.log10(most)), low + 1);
  const ticks = Array.from({ length: high - low + 1 }, (_, i) => 10 ** (low + i));
  return { ticks, label, place: (value) => Math.max(Math.log10(value) - low, 0) / (high - low) };
}

// An empty plot in a section, with a legend of [class, words].
function plot(id, legend, xAxis, yAxis, { height = 220, left = 76 } = {}) {
  const holder = find(`#${id} > div`);
  const width = Math.max(holder.clientWidth, 280);
  const [right, top, bottom] = [width - 24, 8, height - 22];
  const x = (value) => left + xAxis.place(value) * (right - left);
  const y = (value) => bottom - yAxis.place(value) * (bottom - top);
  const title = find(`#${id} h2`).textContent;
  const picture = svg("svg", { width, height, role: "img", "aria-label": title });
  const add = (...element) => picture.appendChild(svg(...element));
  for (const tick of xAxis.ticks) {
    add("line", { class: "grid", x1: x(tick), x2: x(tick), y1: top, y2: bottom });
    add("text", { x: x(tick), y: height - 5, "text-anchor": "middle" }, xAxis.label(tick));
  }
  for (const tick of yAxis?.ticks ?? []) {
    add("line", { class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick) });
    add("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, yAxis.label(tick));
  }
  const keys = legend.map(([kind, words]) => html("span", {}, html("i", { class: kind }), words));
  holder.replaceChildren(html("p", { class: "legend" }, ...keys), picture);

  const line = (tag, kind, points) =>
    add(tag, { class: kind, points: points.map(([a, b]) => `${x(a)},${y(b)}`).join(" ") });
  const tip = (from, to, words) => {
    const box = { x: x(from), width: Math.max(x(to) - x(from), 2), y: top, height: bottom - top };
    add("rect", { class: "target", ...box }, svg("title", {}, words));
  };
  return { x, y, add, line, tip };
}

// ---- The parts of the page ----

function drawFigures(run, rows) {
  const { total } = run;
  const figures = [
    ["Accepted from ranks", rate(ratio(total.accepted_bytes, run.elapsed_s))],
    ["Written to storage", rate(ratio(total.file_bytes, run.elapsed_s))],
    ["Median wait", duration(median(rows.map((row) => row.wait_s / row.waits)))],
    ["Jitter between ranks", duration(median(rows.map((r) => r.most_wait_s - r.least_wait_s)))],
    ["Compression", `${rounded(ratio(total.raw_bytes, total.encoded_bytes) || 1)} ×`],
    ["Durable steps", String(total.durable)],
  ];
  find("#figures").replaceChildren(
    ...figures.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))),
  );
}

function drawThroughput(run) {
  const count = Math.min(Math.max(run.rows.length, 1), 60);
  const width = run.elapsed_s / count || 1;
  // Each row's bytes are spread evenly over the time that they took.
  const rates = (bytes, from, to) =>
    Array.from({ length: count }, (_, bin) =>
      run.rows.reduce((sum, row) => {
        if (row[from] === null) return sum;
        const end = Math.max(row[to], row[from] + 1e-7);
        const overlap = Math.min(end, (bin + 1) * width) - Math.max(row[from], bin * width);
        return sum + (row[bytes] * Math.max(overlap, 0)) / (end - row[from]) / width;
      }, 0),
    );
  const accepted = rates("accepted_bytes", "from_s", "to_s");
  const written = rates("encoded_bytes", "work_from_s", "work_to_s");
  const most = 1.1 * Math.max(...accepted, ...written, 1);
  const { line, tip } = plot(
    "throughput",
    [["copy", "accepted"], ["write", "written"]],
    timeAxis(run.elapsed_s),
    linearAxis(0, most, rate, 1024 ** Math.floor(Math.log2(most) / 10)),
  );
  const stairs = (values) => values.flatMap((v, i) => [[i * width, v], [(i + 1) * width, v]]);
  line("polyline", "curve write", stairs(written));
  line("polyline", "curve copy", stairs(accepted));
  accepted.forEach((value, i) =>
    tip(i * width, (i + 1) * width, `accepted ${rate(value)}, written ${rate(written[i])}`),
  );
}

function drawWaits(rows) {
  if (rows.length === 0) return find("#waits > div").replaceChildren();
  const middle = (row) => (row.first_step + row.last_step) / 2;
  const [first, last] = [middle(rows[0]), middle(rows.at(-1))];
  const half = (last - first) / Math.max(rows.length - 1, 1) / 2 || 0.5;
  const least = Math.min(...rows.map((row) => row.least_wait_s));
  const most = Math.max(...rows.map((row) => row.most_wait_s));
  const { x, y, add, line, tip } = plot(
    "waits",
    [["copy", "mean"], ["copy band", "fastest to slowest rank"]],
    linearAxis(first - half, last + half, (step) => String(step + 0), 1, 1),
    logAxis(least, most, duration),
    { left: 54 },
  );
  const points = (value) => rows.map((row) => [middle(row), value(row)]);
  const mean = (row) => row.wait_s / row.waits;
  const slowest = points((row) => row.most_wait_s);
  line("polygon", "band copy", [...slowest, ...points((row) => row.least_wait_s).reverse()]);
  line("polyline", "curve copy", points(mean));
  for (const row of rows) {
    const at = middle(row);
    if (rows.length <= 40) add("circle", { class: "area copy", cx: x(at), cy: y(mean(row)), r: 3 });
    const words = `${duration(row.least_wait_s)} to ${duration(row.most_wait_s)}`;
    tip(at - half, at + half, `${stepsOf(row)}: ${words}; rank ${row.slowest_rank} was slowest`);
  }
}

// Both give a row's bar in a lane: its start and end, and the seconds of each phase.
function rankBar(row, node) {
  const [compute, wait] = [row.compute_s / node.ranks, row.wait_s / node.ranks];
  const full = Math.min(row.full_s, wait);
  const phases = { compute, full, copy: wait - full };
  return { row, from: row.from_s, to: row.to_s, phases, fills: true };
}

function daemonBar(row) {
  const phases = { move: row.move_s, compress: row.compress_s, write: row.write_s };
  return { row, from: row.work_from_s, to: row.work_to_s, phases };
}

function drawTimeline(run) {
  const lanes = run.nodes.flatMap((node) => {
    const name = node.node.length > 14 ? `…${node.node.slice(-13)}` : node.node;
    const daemon = [`${name}: daemon`, node.rows.map(daemonBar)];
    if (node.ranks === 0) return [daemon];
    return [[`${name}: ranks`, node.rows.map((row) => rankBar(row, node))], daemon];
  });
  const names = { compute: "compute", copy: "copy", full: "wait for room" };
  const legend = [...Object.entries(names), ...["compress", "move", "write"].map((n) => [n, n])];
  const [pitch, left] = [26, 16 + 7.5 * Math.max(...lanes.map(([name]) => name.length))];
  const height = lanes.length * pitch + 32;
  const { x, add } = plot("timeline", legend, timeAxis(run.elapsed_s), null, { height, left });
  lanes.forEach(([name, bars], index) => {
    const y = 12 + index * pitch;
    add("text", { x: left - 8, y: y + 13, "text-anchor": "end" }, name);
    for (const { row, from, to, phases, fills } of bars.filter((bar) => bar.from !== null)) {
      // Several writers may work at once, and then have more seconds than have passed.
      const sum = Object.values(phases).reduce((a, b) => a + b);
      const scale = Math.min(ratio(to - from, sum), fills ? Infinity : 1);
      let at = from;
      for (const [kind, seconds] of Object.entries(phases).filter(([, each]) => each > 0)) {
        const width = Math.max(x(seconds * scale) - x(0), bars.length > 64 ? 0 : 1);
        const words = `${stepsOf(row)}: ${names[kind] ?? kind}, ${duration(seconds)}`;
        const box = { x: x(at), y, width, height: 18 };
        add("rect", { class: `area ${kind}`, ...box }, svg("title", {}, words));
        at += seconds * scale;
      }
    }
  });
}

function drawNodes(run) {
  const columns = {
    Node: (node) => node.node,
    Ranks: (node) => node.ranks || "stager",
    Accepted: ({ total }) => size(total.accepted_bytes),
    "Longest wait": ({ total }) => duration(total.most_wait_s),
    "Arena at most": (node) => `${size(node.total.held_bytes)} of ${size(node.arena_bytes)}`,
    "Arena full": ({ total }) => duration(total.full_s),
    Compress: ({ total }) => duration(total.compress_s),
    Move: ({ total }) => duration(total.move_s),
    Write: ({ total }) => duration(total.write_s),
    "Slot delay": ({ total }) => duration(total.slot_delay_s),
  };
  const line = (tag, cells) => html("tr", {}, ...cells.map((cell) => html(tag, {}, cell)));
  const lines = run.nodes.map((node) => line("td", Object.values(columns).map((f) => f(node))));
  find("#nodes div").replaceChildren(html("table", {}, line("th", Object.keys(columns)), ...lines));
  find("#nodes p").textContent =
    run.nodes.length < run.members ? `The busiest ${run.nodes.length} of ${run.members}.` : "";
}

function drawPictures(run) {
  find("#pictures").hidden = run.pictures.length === 0;
  find("#pictures div").replaceChildren(
    ...run.pictures.map(({ name, step, png }) => {
      const words = step === null ? name : `${name}, step ${step}`;
      const image = html("img", { src: `data:image/png;base64,${png}`, alt: words });
      return html("figure", {}, image, html("figcaption", {}, words));
    }),
  );
}

// A curve's points are [step, value], and a value that is not finite is null.
function drawCurve(id, curves) {
  const known = curves.flatMap(({ points }) => points).filter(([, value]) => value !== null);
  const ends = (i) => [Math.min, Math.max].map((end) => end(...known.map((point) => point[i])));
  if (known.length === 0) return find(`#${id} > div`).append(html("p", {}, "No finite value."));
  const [[first, last], [least, most]] = [ends(0), ends(1)];
  const span = most > least ? Math.max(most - least, Math.abs(most) * 1e-9) : Math.abs(most) || 1;
  const margin = span / 20;
  const digits = Math.ceil(Math.log10(Math.max(-least, most, margin) / margin));
  const label = (value) => String(Number(value.toPrecision(Math.max(digits, 3))));
  const yAxis = linearAxis(least - margin, most + margin, label);
  const { x, y, add, line } = plot(
    id,
    curves.length > 1 ? curves.map(({ kind, part }) => [kind, part]) : [],
    linearAxis(first, last, (step) => String(step + 0), 1, 1),
    yAxis,
    { height: 150, left: 14 + 7 * Math.max(...yAxis.ticks.map((tick) => label(tick).length)) },
  );
  for (const { kind, points } of curves) {
    const stretches = [[]];
    for (const point of points) point[1] === null ? stretches.push([]) : stretches.at(-1).push(point);
    for (const stretch of stretches.filter((each) => each.length > 0)) {
      line("polyline", `curve ${kind}`, stretch);
      const [step, value] = stretch.at(-1);
      const tip = svg("title", {}, `step ${step}: ${value}`);
      add("circle", { class: `area ${kind}`, cx: x(step), cy: y(value), r: 3 }, tip);
    }
  }
}

// The least, mean and most of one group share a plot.
function drawCurves(run) {
  const kinds = new Map([["min", "write"], ["mean", "copy"], ["max", "full"]]);
  const plots = new Map();
  for (const { name, points } of run.curves) {
    const slash = name.lastIndexOf("/");
    const part = name.slice(slash + 1);
    const title = slash > 0 && kinds.has(part) ? name.slice(0, slash) : name;
    const curve = { name, part, points, kind: kinds.get(part) ?? "copy" };
    plots.set(title, [...(plots.get(title) ?? []), curve]);
  }
  find("#curves").replaceChildren(
    ...[...plots].map(([title, curves], i) => {
      const heading = html("h2", {}, `${curves.length > 1 ? title : curves[0].name}, by step`);
      return html("section", { id: `curve${i}` }, heading, html("div", {}));
    }),
  );
  [...plots.values()].forEach((curves, i) => drawCurve(`curve${i}`, curves));
}

function draw(run) {
  document.title = `${run.name} · offramp`;
  find("#name").textContent = run.name;
  find("#about").textContent = [
    `${plural(run.ranks, "rank")} on ${plural(run.members, "node")}`,
    `opened ${new Date(1000 * run.opened_at).toLocaleString()}`,
    `${run.ended ? "ended" : "last heard from"} after ${duration(run.elapsed_s)}`,
    `run ${run.run}`,
  ].join(" · ");
  find("main").hidden = false;
  find("#verdicts ul").replaceChildren(
    ...run.verdicts.map(({ level, text }) => html("li", { class: level }, text)),
  );
  const timed = run.rows.filter((row) => row.waits > 0);
  drawFigures(run, timed);
  drawThroughput(run);
  drawWaits(timed);
  drawPictures(run);
  drawCurves(run);
  drawTimeline(run);
  drawNodes(run);
}

// ---- A report has its summary in the page; a watch asks for it ----

let shown = JSON.parse(find("#summary").textContent);

async function poll(last) {
  let text = last;
  let news;
  try {
    const response = await fetch(`summary${location.search}`);
    text = await response.text();
    news = JSON.parse(text);
  } catch {
    news = { error: "offramp watch does not answer" };
  }
  setTimeout(poll, POLL_MS, text);
  find("#notice").textContent = news.error ? `Waiting: ${news.error}.` : "";
  if (!news.error && text !== last) draw((shown = news));
}

addEventListener("resize", () => shown && draw(shown));
if (shown) draw(shown);
else poll();
