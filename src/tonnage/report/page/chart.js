// Charts as SVG. The pointer or the arrow keys read values out, and a drag zooms.

const MARKERS_UP_TO_POINTS = 30;
const PLOT = { height: 250, top: 8, right: 18, bottom: 24, left: 54 };
const TICK_WIDTH = 90;
const NAME_WIDTH = 48;
const CHARACTER_WIDTH = 7;

// Each trace as points { x, y, base }. A dashed one is a reference, such as capacity: always a
// line, and never stacked.
function seriesOf(chart, names) {
  const loneReference = chart.traces.filter((trace) => trace.dashed).length === 1;
  const stacks = new Map();
  const drawable = (value, axis) => value !== null && (!axis.log || value > 0);
  return chart.traces.map((trace, index) => {
    const form = trace.dashed && chart.form !== "step" ? "line" : chart.form;
    const points = trace.x.map((at, i) => {
      const x = names.length ? names.indexOf(at) : at;
      const y = drawable(at, chart.x) && drawable(trace.y[i], chart.y) ? trace.y[i] : null;
      if (!form.startsWith("stacked")) return { x, y, base: 0 };
      const base = stacks.get(x) ?? 0;
      stacks.set(x, base + y);
      return { x, y, base };
    });
    const colour = trace.dashed && loneReference ? "muted" : `series-${index % SERIES_COLOURS}`;
    const known = points.filter((point) => point.y !== null);
    return { ...trace, form, points, known, style: `color: var(--${colour})` };
  });
}

function linePath({ form, points }, px, py) {
  let drawing = false;
  const moves = points.map(({ x, y }) => {
    const joined = drawing;
    drawing = y !== null;
    if (!drawing) return "";
    if (!joined) return `M${px(x)} ${py(y)}h0`;
    return form === "step" ? `H${px(x)}V${py(y)}` : `L${px(x)} ${py(y)}`;
  });
  return moves.join("");
}

// `slot` is where a bar stands among those at its x, in pixels.
function traceShapes(series, px, py, slot) {
  const { form, known, points, dashed } = series;
  const dots = () => svgElement("path", { class: "dots", d: known.map((p) => `M${px(p.x)} ${py(p.y)}h0`).join("") });
  if (form === "scatter") return [dots()];
  if (form.endsWith("bar")) {
    return known.map(({ x, y, base }) => {
      const [top, bottom] = extent([py(base + y), py(base)]);
      return svgElement("rect", { x: px(x) + slot.offset, y: top, width: slot.width, height: bottom - top });
    });
  }
  if (form === "stacked-area") {
    const upper = points.map(({ x, y, base }) => `${px(x)} ${py(base + y)}`);
    const lower = points.map(({ x, base }) => `${px(x)} ${py(base)}`).reverse();
    return [svgElement("polygon", { points: [...upper, ...lower].join(" ") })];
  }
  const line = svgElement("path", { class: dashed ? "dashed" : "", d: linePath(series, px, py) });
  return form === "line" && !dashed && known.length <= MARKERS_UP_TO_POINTS ? [line, dots()] : [line];
}

function axesOf(chart, series, names, xs, width) {
  const count = Math.max(2, Math.floor(width / TICK_WIDTH));
  let [low, high] = extent(xs);
  const shown = series.flatMap(({ known }) => known.filter(({ x }) => x >= low && x <= high));
  const ys = shown.map(({ y, base }) => y + base);
  const y = chart.y.log ? logAxis(chart.y, extent(ys), 6) : linearAxis(chart.y, extent([0, ...ys]), 5, true);
  if (names.length) return { x: namedAxis(names, Math.max(2, Math.floor(width / NAME_WIDTH))), y };
  if (chart.x.log) return { x: logAxis(chart.x, [low, high], count), y };
  const margin = chart.form.endsWith("bar") ? (high - low) / (2 * xs.length - 2 || 1) : 0;
  [low, high] = [low - margin, high + margin];
  return { x: chart.x.time ? timeAxis([low, high], count) : linearAxis(chart.x, [low, high], count), y };
}

function plotOf(chart, series, names, xs, width) {
  const [inner, floor] = [width - PLOT.left - PLOT.right, PLOT.height - PLOT.bottom];
  const { x, y } = axesOf(chart, series, names, xs, inner);
  const tenths = (pixels) => Math.round(pixels * 10) / 10;
  const px = (value) => tenths(PLOT.left + inner * x.share(value));
  const py = (value) => tenths(floor - (floor - PLOT.top) * Math.max(y.share(value), 0));
  const svg = svgElement("svg", { viewBox: `0 0 ${width} ${PLOT.height}`, "aria-hidden": true });
  for (const tick of y.ticks) {
    const [x1, x2, level] = [PLOT.left, PLOT.left + inner, py(tick)];
    svg.append(svgElement("line", { class: "grid", x1, x2, y1: level, y2: level }));
    svg.append(svgElement("text", { class: "ytick", x: x1 - 8, y: level + 4 }, y.tickText(tick)));
  }
  const room = Math.max(6, Math.floor(inner / x.ticks.length / CHARACTER_WIDTH));
  for (const tick of x.ticks) {
    const whole = x.tickText(tick);
    const text = names.length && whole.length > room ? `${whole.slice(0, room - 1)}…` : whole;
    svg.append(svgElement("text", { class: "xtick", x: px(tick), y: PLOT.height - 6 }, text));
  }
  // A nested SVG clips what a zoom leaves outside.
  const [left, span] = [PLOT.left - 4, inner + 8];
  const clip = svgElement("svg", { x: left, width: span, viewBox: `${left} 0 ${span} ${PLOT.height}` });
  const beside = series.filter(({ form }) => form === "bar");
  const barsWidth = Math.min(120, (0.65 * inner) / xs.length);
  for (const each of series) {
    const slotWidth = barsWidth / (beside.length || 1);
    const slot = { width: slotWidth, offset: Math.max(beside.indexOf(each), 0) * slotWidth - barsWidth / 2 };
    clip.append(svgElement("g", { class: "trace", style: each.style }, ...traceShapes(each, px, py, slot)));
  }
  const cursor = svgElement("rect", { class: "cursor", y: PLOT.top, height: floor - PLOT.top });
  svg.append(clip, cursor);
  return { svg, cursor, px, x, y };
}

// A trace's point at or before x, if x is within it.
function pointAt({ points, known, form }, x) {
  if (form.endsWith("bar")) return known.find((point) => point.x === x);
  const [low, high] = extent(known.map((point) => point.x));
  if (x < low || x > high) return undefined;
  return points.reduce((a, b) => (b.x <= x && (!a || b.x >= a.x) ? b : a), undefined);
}

function drawChart(chart, _, view) {
  const names = [...new Set(chart.traces.flatMap(({ x }) => x.filter((at) => typeof at === "string")))];
  const series = seriesOf(chart, names);
  const allXs = [...new Set(series.flatMap(({ known }) => known.map(({ x }) => x)))].sort((a, b) => a - b);
  const frame = Object.assign(element("div", "chart"), { tabIndex: 0, role: "figure" });
  frame.ariaLabel = `${chart.title}. The arrow keys read its values.`;
  const readout = status("values", "");
  const zoomOut = Object.assign(button("Zoom out", () => zoom(allXs)), { hidden: true });
  let [xs, chosen, dragStart, plot] = [allXs, -1, null, null];
  const draw = (width) => frame.replaceChildren((plot = plotOf(chart, series, names, xs, width)).svg);

  function zoom(kept) {
    [xs, chosen] = [kept, -1];
    zoomOut.hidden = kept === allXs;
    draw(frame.clientWidth);
  }

  function choose(index) {
    chosen = Math.max(0, Math.min(index, xs.length - 1));
    const [from, to] = extent([plot.px(xs[chosen]), plot.px(xs[dragStart ?? chosen])]);
    plot.cursor.setAttribute("x", from - 1);
    plot.cursor.setAttribute("width", to - from + 2);
    const values = series.map((each) => [each.name, pointAt(each, xs[chosen])?.y ?? null]);
    const texts = values.filter(([, y]) => y !== null).map(([name, y]) => `${name} ${plot.y.text(y)}`);
    readout.textContent = [plot.x.text(xs[chosen]), ...texts].join(" · ");
  }

  function point(event) {
    const at = event.clientX - frame.getBoundingClientRect().left;
    const distance = (index) => Math.abs(plot.px(xs[index]) - at);
    choose(xs.reduce((best, _, index) => (distance(index) < distance(best) ? index : best), 0));
  }

  if (view.still) draw(view.chartWidth);
  else onWidth(frame, draw);
  if (allXs.length) {
    frame.onpointermove = point;
    frame.onpointerdown = (event) => {
      point(event);
      // On a touch screen, a drag must scroll the page.
      if (event.pointerType === "mouse" && !names.length) dragStart = chosen;
    };
    frame.onpointerup = frame.onpointerleave = () => {
      const [from, to] = extent([chosen, dragStart ?? chosen]);
      dragStart = null;
      if (to - from > 1) zoom(xs.slice(from, to + 1));
    };
    frame.onkeydown = (event) => {
      const stride = Math.ceil(xs.length / 20);
      const steps = { ArrowLeft: -1, ArrowRight: 1, PageUp: -stride, PageDown: stride, Home: -Infinity, End: Infinity };
      if (!Object.hasOwn(steps, event.key)) return;
      event.preventDefault();
      choose(chosen + steps[event.key]);
    };
  }
  const keys = series.map(({ name, style, dashed }) => {
    const mark = element("i", dashed ? "rule limit" : "swatch");
    mark.style.cssText = style;
    return element("li", "", mark, name);
  });
  const legend = element("ul", "legend", ...(keys.length > 1 ? keys : []));
  const top = element("div", "chart-top", element("p", "ytitle", chart.y.title), legend, zoomOut);
  const bottom = element("div", "chart-bottom", readout, element("p", "xtitle", chart.x.title));
  return [element("div", "card padded", top, frame, bottom)];
}
