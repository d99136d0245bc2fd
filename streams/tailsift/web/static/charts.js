// The two charts. Each is drawn at its real width, so that its text keeps its size.

// `readings` describe the chart's bars or dots. The pointer or the arrow keys choose one, and `open` takes it.
function chart({ height, label, hint, readings, open }, draw) {
  const readout = h("p.readout.small.muted", { "aria-live": "polite" }, hint);
  let [chosen, mark] = [-1, () => {}];
  function choose(at) {
    chosen = Math.min(readings.length - 1, Math.max(0, at));
    readout.textContent = visible(readings[chosen]);
    mark(chosen);
  }
  function keydown(event) {
    const next = { ArrowLeft: chosen - 1, ArrowRight: chosen + 1, Home: 0, End: Infinity }[event.key];
    if (event.key === "Enter" && chosen >= 0) open?.(chosen);
    if (next === undefined) return;
    event.preventDefault();
    choose(next);
  }
  const frame = h("div.chart", { tabindex: 0, role: "group", "aria-label": `${label}. The arrow keys read it.`, keydown });
  frame.style.height = `${height}px`;
  frame.addEventListener("click", () => chosen >= 0 && open?.(chosen));
  frame.addEventListener("mouseleave", () => (readout.textContent = hint));
  new ResizeObserver(() => {
    const width = frame.clientWidth;
    if (!width) return;
    const { parts, boxOf } = draw(width, choose);
    const cursor = s("rect.cursor");
    mark = (at) => fill(cursor, [], [boxOf(at)]);
    frame.replaceChildren(s("svg", { width, height, role: "img", "aria-label": label }, parts, cursor));
  }).observe(frame);
  return h("div", frame, readout);
}

const short = (value) => value.toLocaleString("en-US", { notation: "compact" });

function gridLine(left, right, y, value) {
  return [s("line", { x1: left, x2: right, y1: y, y2: y }), s("text", { x: left - 6, y: y + 4, "text-anchor": "end" }, short(value))];
}

function timeTicks(start, end, most) {
  const steps = [1, 5, 15, 30, 60, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
  const wanted = (end - start) / 1000 / most;
  const step = 1000 * (steps.find((each) => each >= wanted) ?? 86400 * Math.ceil(wanted / 86400));
  const needsYear = end - start > 60 * 864e5 || stamp(start).slice(0, 4) !== stamp(end).slice(0, 4);
  const ticks = [];
  for (let time = Math.ceil(start / step) * step; time <= end; time += step) {
    const isDay = step >= 864e5 || (time % 864e5 === 0 && end - start > 432e5);
    ticks.push([time, isDay ? stamp(time).slice(needsYear ? 0 : 5, 10) : stamp(time).slice(11, step < 6e4 ? 19 : 16)]);
  }
  return ticks;
}

// `openPeriod` is given the start and end of a bar that is clicked, and `opens` says what it then shows.
function timelineChart(timeline, { incidents = [], height = 200, openPeriod, opens }) {
  const [start, step, steps] = [Date.parse(timeline.start), 1000 * timeline.step_seconds, timeline.allow.length];
  const totals = timeline.allow.map((count, at) => count + timeline.challenge[at] + timeline.block[at]);
  const highest = Math.max(1, ...totals);
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(highest / 4, 1)));
  const tick = magnitude * [1, 2, 5, 10].find((each) => each * magnitude >= highest / 4);
  const hint = `Requests per ${duration(timeline.step_seconds)}; times are UTC.${openPeriod ? ` Choose a bar to list its ${opens}.` : ""}`;
  const readings = totals.map((_, at) => {
    const counts = Object.entries(ACTIONS).map(([action, done]) => `${number(timeline[action][at])} ${done.toLowerCase()}`);
    return `${stamp(start + at * step)}: ${counts.join(", ")}`;
  });
  const open = openPeriod && ((at) => openPeriod(start + at * step, start + (at + 1) * step));
  return chart({ height, label: "Requests over time, by action", hint, readings, open }, (width, choose) => {
    const [left, top, bottom] = [38, 18, height - 22];
    const x = (time) => left + (width - left) * Math.min(1, Math.max(0, (time - start) / (steps * step)));
    const y = (count) => bottom - ((bottom - top) * count) / highest;
    const parts = [];
    for (let count = 0; count <= highest; count += tick) parts.push(gridLine(left, width, y(count), count));
    // Bands that overlap are faded as one, or many long attacks would hide the bars.
    const [named, bands] = [[], s("g.bands")];
    parts.push(bands);
    for (const { kind, start: began, last_seen } of incidents) {
      const [from, to] = [x(Date.parse(began)), x(Date.parse(last_seen))];
      // Scans are many and may span the whole log, so each gets only a mark under the axis, where it began.
      if (kind === "scan") {
        parts.push(s("rect.scan", { x: Math.min(from, width - 2), y: bottom + 2, width: 2, height: 4 }));
        continue;
      }
      bands.append(s(`rect.${kind}`, { x: from, y: top - 3, width: Math.max(2, to - from), height: bottom - top + 3 }));
      const at = Math.min(from, width - 40);
      if (named.some((other) => Math.abs(other - at) < 46)) continue;
      named.push(at);
      parts.push(s(`text.named.${kind}`, { x: at, y: top - 7 }, KINDS[kind]));
    }
    const pitch = (width - left) / steps;
    totals.forEach((_, at) => {
      let below = 0;
      for (const action in ACTIONS) {
        const count = timeline[action][at];
        const size = { width: pitch > 3.5 ? pitch - 1 : pitch + 0.3, height: Math.max(0.6, y(0) - y(count)) };
        if (count) parts.push(s(`rect.${action}`, { x: left + at * pitch, y: y(below) - size.height, ...size }));
        below += count;
      }
    });
    for (const [time, text] of timeTicks(start, start + steps * step, (width - left) / 90)) {
      if (x(time) < width - 3 * text.length) parts.push(s("text", { x: x(time), y: height - 5, "text-anchor": "middle" }, text));
    }
    const pointermove = (event) => choose(Math.floor((event.offsetX - left) / pitch));
    parts.push(s("rect", { x: left, width: width - left, height, opacity: 0, pointermove, pointerdown: pointermove }));
    return { parts, boxOf: (at) => ({ x: left + at * pitch - 1, y: top, width: pitch + 1, height: bottom - top }) };
  });
}

function plotChart({ points, past, queries }, height = 280) {
  const decades = Math.max(2, Math.log10(Math.max(...points.map((point) => point[1]))) + 0.45);
  const open = links.to && ((at) => go("search", { query: queries[at], ...links.counting }));
  const hint = `Point at a dot for its term${open ? ", and choose it for the requests" : ""}. Larger dots stand for more terms.`;
  const readings = points.map(([df, tf, terms, stopped, text]) => {
    const others = terms > 1 ? ` (and ${counted(terms - 1, "other")})` : "";
    return `TF ${number(tf)}, DF ${df}, ${percent(stopped)} flagged: ${cut(text, 90)}${others}`;
  });
  return chart({ height, label: "Terms by TF and DF", hint, readings, open }, (width, choose) => {
    const [left, top, bottom] = [48, 12, height - 36];
    const x = (df) => left + ((width - left) * (df + 0.5)) / (past + 1);
    const y = (tf) => bottom - ((bottom - top) * (Math.log10(tf) + 0.5)) / (decades + 0.5);
    const parts = [];
    for (let tf = 1; Math.log10(tf) < decades; tf *= 10) parts.push(gridLine(left, width, y(tf), tf));
    const every = Math.ceil((past + 1) / (width / 60));
    for (let df = 0; df <= past; df += every) parts.push(s("text", { x: x(df), y: bottom + 15, "text-anchor": "middle" }, df));
    const middle = x(Math.ceil(past / 2) - 0.5);
    const corners = [["spike", left + 4, top + 10, "start"], ["rare", left + 4, bottom - 2, "start"], ["steady", width, top + 10, "end"], ["common", width, bottom - 2, "end"]];
    parts.push(
      s("line", { x1: left, x2: width, y1: bottom + 2, y2: bottom + 2 }),
      past > 0 && s("line.divide", { x1: middle, x2: middle, y1: top, y2: bottom }),
      past > 0 && s("line.divide", { x1: left, x2: width, y1: y(10), y2: y(10) }),
      past > 0 && corners.map(([text, x, y, anchor]) => s("text.corner", { x, y, "text-anchor": anchor }, text)),
      s("text", { x: (left + width) / 2, y: height - 4, "text-anchor": "middle" }, `DF: past windows with the term, of ${past}`),
      s("text", { transform: `translate(10 ${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }, "TF: requests in the window"),
    );
    const dots = points.map(([df, tf, terms, stopped], at) => {
      const r = Math.min(2.6 + 1.3 * Math.log10(terms), (width - left) / (past + 1) / 1.4);
      const [kind, side] = stopped >= 0.5 ? ["block", 1] : ["allow", -1];
      return { at, stopped, kind, cx: x(df) + side * Math.min(3, width / 200), cy: y(tf), r };
    });
    for (const { at, kind, cx, cy, r } of [...dots].sort((a, b) => a.stopped - b.stopped)) {
      parts.push(s(`circle.${kind}`, { cx, cy, r, pointerenter: () => choose(at) }));
    }
    return { parts, boxOf: (at) => ({ x: dots[at].cx - 8, y: dots[at].cy - 8, width: 16, height: 16, rx: 8 }) };
  });
}
